"""Simulate a problem with known importance."""

from fusionlens.pipelines.synthetic.pipeline import create_pipeline

__all__ = ["create_pipeline"]
