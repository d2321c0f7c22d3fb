"""A stored model and its curves, applied unchanged to other patients: `score` and `evaluate`."""

from fusionlens.scoring.evaluation import Evaluation, evaluate_cohort
from fusionlens.scoring.scorer import Scorer
from fusionlens.scoring.scores import Scores, score_cohort

__all__ = ["Evaluation", "Scorer", "Scores", "evaluate_cohort", "score_cohort"]
