"""Train the study's model, encode every row once, and measure the model on test rows."""

from fusionlens.pipelines.training.pipeline import create_pipeline

__all__ = ["create_pipeline"]
