"""Write the last audit's cohort table, metrics and figures as plain files, through Kedro's standard datasets."""

from fusionlens.pipelines.export.pipeline import create_pipeline

__all__ = ["create_pipeline"]
