"""Read MIMIC-CXR-JPG with MIMIC-IV."""

from kedro.pipeline import Pipeline

from fusionlens.pipelines.ingestion import source_pipeline


def create_pipeline() -> Pipeline:
    return source_pipeline("ingest_mimic")
