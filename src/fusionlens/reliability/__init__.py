"""How far one prediction, for one patient, can be trusted."""

from fusionlens.reliability.assessment import ReliabilityAssessment, assess_reliability
from fusionlens.reliability.estimator import Reliability
from fusionlens.reliability.evaluation import ReliabilityEvaluation
from fusionlens.reliability.state import Curves

__all__ = ["Curves", "Reliability", "ReliabilityAssessment", "ReliabilityEvaluation", "assess_reliability"]
