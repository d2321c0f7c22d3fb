"""Turn breast DCE-MRI exams into projections."""

from kedro.pipeline import Pipeline

from fusionlens.pipelines.ingestion import source_pipeline


def create_pipeline() -> Pipeline:
    return source_pipeline("breast_mip")
