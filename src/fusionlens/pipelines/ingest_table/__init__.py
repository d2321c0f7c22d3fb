"""Read a table with image paths."""

from kedro.pipeline import Pipeline

from fusionlens.pipelines.ingestion import source_pipeline


def create_pipeline() -> Pipeline:
    return source_pipeline("ingest_table")
