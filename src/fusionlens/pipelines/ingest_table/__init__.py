"""Read a table with image paths."""

from fusionlens.pipelines.ingest_table.pipeline import create_pipeline

__all__ = ["create_pipeline"]
