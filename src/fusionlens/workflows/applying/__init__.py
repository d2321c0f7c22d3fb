"""A stored model and its curves, applied unchanged to other patients: `score` and `evaluate`."""

from fusionlens.workflows.applying.evaluation import Evaluation, evaluate
from fusionlens.workflows.applying.scorer import Scorer
from fusionlens.workflows.applying.scoring import Scores, score

__all__ = ["Evaluation", "Scorer", "Scores", "evaluate", "score"]
