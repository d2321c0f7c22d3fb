"""If there is new data, train and audit a challenger, and make it the champion if it passes the study's gates."""

from fusionlens.pipelines.retrain.pipeline import create_pipeline
from fusionlens.retraining.gates import Gates as Settings

__all__ = ["Settings", "create_pipeline"]
