"""Classification metrics under many row weightings at once.

`logits` is (rows, 1) of log-odds for two classes and (rows, classes) for more. `weights` is (weightings, rows).
A metric that a weighting leaves undefined is NaN. With more than two classes, each is the mean over the classes, one
against the rest. For one estimate with its interval, see `fusionlens.stats.estimates`.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, log_softmax, logit, softmax

from fusionlens.errors import InputError
from fusionlens.stats.thresholds import balanced_cut

_CELLS = 1 << 18  # weights ranked at a time, which bounds memory and stays in the cache


def probabilities(logits: np.ndarray) -> np.ndarray:
    """The probability of every class: (..., rows, classes)."""
    logits = logits.astype(np.float64)
    return expit(np.concatenate([-logits, logits], -1)) if logits.shape[-1] == 1 else softmax(logits, -1)


def predict(logits: np.ndarray, threshold: float = 0.5) -> np.ndarray:
    """The predicted class. `threshold` is a probability, and applies to two classes only."""
    return calls_at(logits, logit(threshold))


def calls_at(logits: np.ndarray, cut: float) -> np.ndarray:
    """`predict` with the threshold as log-odds, which do not saturate."""
    return (logits[..., 0] >= np.float64(cut)).astype(np.int64) if logits.shape[-1] == 1 else logits.argmax(-1)


def class_log_odds(logits: np.ndarray) -> np.ndarray:
    """The log-odds of each class against the rest, (rows, classes). Unlike probabilities, they keep their order."""
    logits = logits.astype(np.float64)
    if logits.shape[-1] == 1:
        return np.concatenate([-logits, logits], -1)
    rest = [np.logaddexp.reduce(np.delete(logits, k, -1), -1) for k in range(logits.shape[-1])]
    return logits - np.stack(rest, -1)


def log_losses(logits: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each row's negative log-likelihood."""
    if logits.shape[-1] == 1:
        return np.logaddexp(0, (1 - 2 * y) * logits[..., 0].astype(np.float64))
    return -log_softmax(logits.astype(np.float64), -1)[..., np.arange(len(y)), y]


def balanced_threshold(logits: np.ndarray, y: np.ndarray) -> float:
    """The probability that gives the best balanced accuracy; 0.5 where there is nothing to choose."""
    return 0.5 if logits.shape[-1] > 1 else float(expit(balanced_cut(logits[:, 0], y)))


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)


def _mean(values: np.ndarray, weights: np.ndarray, among: np.ndarray) -> np.ndarray:
    return _ratio(weights @ (values * among).astype(weights.dtype), weights @ among.astype(weights.dtype))


def _auroc(score: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    order = np.argsort(score)
    negatives, positives = order[~positive[order]], order[positive[order]]
    left, right = (np.searchsorted(score[negatives], score[positives], side) for side in ("left", "right"))
    step, areas = max(1, _CELLS // len(score)), []
    for start in range(0, len(weights), step):
        part = weights[start : start + step]
        below, cases = np.zeros((len(part), len(negatives) + 1)), part.take(positives, 1)
        np.cumsum(part.take(negatives, 1), axis=1, dtype=np.float64, out=below[:, 1:])
        wins = np.einsum("ij,ij->i", below.take(left, 1) + below.take(right, 1), cases) / 2
        areas.append(_ratio(wins, below[:, -1] * cases.sum(1, dtype=np.float64)))
    return np.concatenate(areas)


def auroc(logits: np.ndarray, y: np.ndarray, weights: np.ndarray, threshold: float) -> np.ndarray:
    if logits.shape[-1] == 1:
        return _auroc(logits[:, 0], y == 1, weights)
    scores = class_log_odds(logits)
    return np.mean([_auroc(scores[:, k], y == k, weights) for k in np.unique(y)], axis=0)


def accuracy(logits: np.ndarray, y: np.ndarray, weights: np.ndarray, threshold: float) -> np.ndarray:
    return _mean(predict(logits, threshold) == y, weights, np.ones(len(y), bool))


def balanced_accuracy(logits: np.ndarray, y: np.ndarray, weights: np.ndarray, threshold: float) -> np.ndarray:
    right = predict(logits, threshold) == y
    return np.mean([_mean(right, weights, y == k) for k in np.unique(y)], axis=0)


def sensitivity(logits: np.ndarray, y: np.ndarray, weights: np.ndarray, threshold: float) -> np.ndarray:
    if logits.shape[-1] > 1:
        return balanced_accuracy(logits, y, weights, threshold)
    return _mean(predict(logits, threshold) == y, weights, y == 1)


def specificity(logits: np.ndarray, y: np.ndarray, weights: np.ndarray, threshold: float) -> np.ndarray:
    calls = predict(logits, threshold)
    return np.mean(
        [_mean(calls != k, weights, y != k) for k in (np.unique(y) if logits.shape[-1] > 1 else [1])], axis=0
    )


Metric = Callable[[np.ndarray, np.ndarray, np.ndarray, float], np.ndarray]
METRICS: dict[str, Metric] = {f.__name__: f for f in (auroc, accuracy, balanced_accuracy, sensitivity, specificity)}


def metric_named(name: str) -> Metric:
    if name not in METRICS:
        raise InputError(f"Unknown metric {name!r}. Choose one of: {', '.join(METRICS)}.")
    return METRICS[name]


def metric_label(name: str) -> str:
    """The metric's name as a heading."""
    return "AUROC" if name == "auroc" else name.replace("_", " ").capitalize()
