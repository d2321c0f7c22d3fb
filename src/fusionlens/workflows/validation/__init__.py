"""The importance methods, judged on problems whose true importance is known."""

from fusionlens.workflows.validation.chapters import validation_report
from fusionlens.workflows.validation.problems import Validation, validate_importance

__all__ = ["Validation", "validate_importance", "validation_report"]
