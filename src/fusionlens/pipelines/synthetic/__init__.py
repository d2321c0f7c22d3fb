"""Simulate a problem with known importance."""

from kedro.pipeline import Pipeline

from fusionlens.pipelines.ingestion import source_pipeline


def create_pipeline() -> Pipeline:
    return source_pipeline("synthetic")
