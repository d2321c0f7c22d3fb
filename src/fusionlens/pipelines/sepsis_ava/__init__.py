"""Explain sepsis predictions by the past patients who influenced them most."""

from fusionlens.pipelines.sepsis_ava.pipeline import create_pipeline
from fusionlens.workflows.ava.settings import AvaSettings as Settings

__all__ = ["Settings", "create_pipeline"]
