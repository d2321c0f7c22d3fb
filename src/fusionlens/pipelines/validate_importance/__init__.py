"""Do the importance methods find the truth? Train on the ten known-importance problems, and compare."""

from fusionlens.pipelines.validate_importance.pipeline import create_pipeline
from fusionlens.workflows.validation.problems import ValidationSettings as Settings

__all__ = ["Settings", "create_pipeline"]
