"""Whether the published methods are quick enough to be run without being asked for."""

import torch

from fusionlens.head import FeaturePredictor, Predictor
from fusionlens.head.evaluation import DenseEvaluator

WIDEST_COMPARED = 1024  # columns; past this, the methods for comparison score whole inputs

_FEW_COLUMNS = 128  # that are quick for any head
_RUNS_A_COLUMN = 24_000  # of the head, over all the published methods
_MOST_OPERATIONS = 5e12  # a few minutes on one core


def published_methods_are_quick(predictor: Predictor) -> bool:
    """Whether the predictor has fusion features, and can be run thousands of times for each of them.

    A head that goes on with convolutions or attention, as in early fusion, would take hours.

    Example:
        >>> import fusionlens as fl
        >>> rest = torch.nn.Sequential(torch.nn.LayerNorm(2000), torch.nn.Linear(2000, 1))
        >>> published_methods_are_quick(fl.FusionHead(rest, {"maps": 2000}, torch.eye(2, 2000)))
        False
    """
    if not isinstance(predictor, FeaturePredictor):
        return False
    width = predictor.layout.width
    if width <= _FEW_COLUMNS:
        return True
    evaluator = predictor.evaluator()
    if isinstance(evaluator, DenseEvaluator) or evaluator.network.takes != "tensor":
        return True
    if width > WIDEST_COMPARED:
        return False
    from torch.utils.flop_counter import FlopCounterMode

    rows = evaluator.tensor(predictor.moments.examples(2))
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        evaluator.forward(rows)
    return counter.get_total_flops() / len(rows) * width * _RUNS_A_COLUMN <= _MOST_OPERATIONS
