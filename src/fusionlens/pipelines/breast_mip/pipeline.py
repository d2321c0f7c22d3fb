"""How the `breast_mip` pipeline is wired."""

from kedro.pipeline import Pipeline

from fusionlens.pipelines.ingest.pipeline import source_pipeline


def create_pipeline() -> Pipeline:
    return source_pipeline("breast_mip")
