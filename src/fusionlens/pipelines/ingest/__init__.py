"""The steps from any study's source to its cohort."""

from fusionlens.pipelines.ingest.pipeline import create_pipeline

__all__ = ["create_pipeline"]
