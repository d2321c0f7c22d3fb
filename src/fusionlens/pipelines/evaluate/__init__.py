"""Judge the model in use, unchanged, on a labelled cohort from another site or period."""

from fusionlens.pipelines.evaluate.pipeline import create_pipeline

__all__ = ["create_pipeline"]
