"""What is lost when inputs are missing?"""

from fusionlens.pipelines.missing_inputs.pipeline import create_pipeline

__all__ = ["create_pipeline"]
