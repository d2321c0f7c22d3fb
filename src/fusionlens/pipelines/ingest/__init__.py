"""Read any study's source into its cohort, and describe that."""

from fusionlens.pipelines.ingest.pipeline import create_pipeline

__all__ = ["create_pipeline"]
