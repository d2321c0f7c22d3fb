"""Which inputs does the model rely on?"""

from fusionlens.pipelines.attribution.pipeline import create_pipeline

__all__ = ["create_pipeline"]
