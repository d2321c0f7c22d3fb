"""Which inputs a model relies on: over a cohort (`importance`), and for each patient (`shapley`)."""

from fusionlens.attribution.assessment import ImportanceAssessment, agreement, assess_importance
from fusionlens.attribution.contributions import integrated_gradients, shapley
from fusionlens.attribution.results import Contributions, Importance
from fusionlens.attribution.shares import DEFAULT, METHODS, PUBLISHED, importance

__all__ = [
    "DEFAULT",
    "METHODS",
    "PUBLISHED",
    "Contributions",
    "Importance",
    "ImportanceAssessment",
    "agreement",
    "assess_importance",
    "importance",
    "integrated_gradients",
    "shapley",
]
