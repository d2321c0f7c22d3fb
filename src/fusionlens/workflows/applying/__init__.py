"""A stored model and its curves, applied unchanged to other patients: `score` and `evaluate`."""

from fusionlens.workflows.applying.evaluation import Evaluation, evaluate_cohort
from fusionlens.workflows.applying.scorer import Scorer
from fusionlens.workflows.applying.scoring import Scores, score_cohort

__all__ = ["Evaluation", "Scorer", "Scores", "evaluate_cohort", "score_cohort"]
