"""Read MIMIC-CXR-JPG with MIMIC-IV."""

from fusionlens.pipelines.ingest_mimic.pipeline import create_pipeline

__all__ = ["create_pipeline"]
