"""What is lost when inputs are missing, and which are worth their cost."""

from fusionlens.missing.assessment import MissingAssessment, assess_missing
from fusionlens.missing.evaluation import MissingEvaluation
from fusionlens.missing.loss import MissingInputs, missing_inputs

__all__ = ["MissingAssessment", "MissingEvaluation", "MissingInputs", "assess_missing", "missing_inputs"]
