"""Score new, unlabelled patients with the model in use. Nothing is trained."""

from fusionlens.pipelines.score.pipeline import create_pipeline

__all__ = ["create_pipeline"]
