"""The main job: the whole audit, down to the reliability calibration curves."""

from fusionlens.pipelines.rcc.pipeline import create_pipeline

__all__ = ["create_pipeline"]
