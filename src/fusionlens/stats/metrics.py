"""Classification metrics under many row weightings at once.

`logits` is (rows, 1) of log-odds for two classes and (rows, classes) for more. `weights` is (weightings, rows).
A metric that a weighting leaves undefined is NaN.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, log_softmax, logit, softmax

from fusionlens.errors import InputError


def probabilities(logits: np.ndarray) -> np.ndarray:
    """The probability of every class: (..., rows, classes)."""
    logits = logits.astype(np.float64)
    return expit(np.concatenate([-logits, logits], -1)) if logits.shape[-1] == 1 else softmax(logits, -1)


def predict(logits: np.ndarray, threshold: float = 0.5) -> np.ndarray:
    """The predicted class. `threshold` is a probability, and applies to two classes only."""
    return (logits[..., 0] >= logit(threshold)).astype(np.int64) if logits.shape[-1] == 1 else logits.argmax(-1)


def log_losses(logits: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each row's negative log-likelihood."""
    if logits.shape[-1] == 1:
        return np.logaddexp(0, (1 - 2 * y) * logits[..., 0].astype(np.float64))
    return -log_softmax(logits.astype(np.float64), -1)[..., np.arange(len(y)), y]


def balanced_threshold(logits: np.ndarray, y: np.ndarray) -> float:
    """The probability that gives the best balanced accuracy; 0.5 where there is nothing to choose."""
    values, group = np.unique(logits[:, 0].astype(np.float64), return_inverse=True)
    if logits.shape[-1] > 1 or len(values) < 2 or y.min() == y.max():
        return 0.5
    gain = np.cumsum(np.bincount(group, np.where(y == 1, -1 / y.sum(), 1 / (len(y) - y.sum()))))[:-1]
    best = int(gain.argmax())
    return float(expit(values[best : best + 2].mean()))


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)


def _mean(values: np.ndarray, weights: np.ndarray, among: np.ndarray) -> np.ndarray:
    return _ratio(weights @ (values * among).astype(weights.dtype), weights @ among.astype(weights.dtype))


def _auroc(score: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    negatives = np.flatnonzero(~positive)
    negatives = negatives[np.argsort(score[negatives])]
    below = np.zeros((len(weights), len(negatives) + 1))
    np.cumsum(weights[:, negatives], axis=1, out=below[:, 1:])
    left, right = (np.searchsorted(score[negatives], score[positive], side) for side in ("left", "right"))
    wins = ((below[:, left] + below[:, right]) * weights[:, positive]).sum(1) / 2
    return _ratio(wins, below[:, -1] * weights[:, positive].sum(1))


def auroc(logits: np.ndarray, y: np.ndarray, weights: np.ndarray, threshold: float) -> np.ndarray:
    if logits.shape[-1] == 1:
        return _auroc(logits[:, 0], y == 1, weights)
    scores = log_softmax(logits.astype(np.float64), -1)
    return np.mean([_auroc(scores[:, k], y == k, weights) for k in np.unique(y)], axis=0)


def accuracy(logits: np.ndarray, y: np.ndarray, weights: np.ndarray, threshold: float) -> np.ndarray:
    return _mean(predict(logits, threshold) == y, weights, np.ones(len(y), bool))


def balanced_accuracy(logits: np.ndarray, y: np.ndarray, weights: np.ndarray, threshold: float) -> np.ndarray:
    right = predict(logits, threshold) == y
    return np.mean([_mean(right, weights, y == k) for k in np.unique(y)], axis=0)


def sensitivity(logits: np.ndarray, y: np.ndarray, weights: np.ndarray, threshold: float) -> np.ndarray:
    return _mean(predict(logits, threshold) == y, weights, y > 0)


def specificity(logits: np.ndarray, y: np.ndarray, weights: np.ndarray, threshold: float) -> np.ndarray:
    return _mean(predict(logits, threshold) == y, weights, y == 0)


Metric = Callable[[np.ndarray, np.ndarray, np.ndarray, float], np.ndarray]
METRICS: dict[str, Metric] = {f.__name__: f for f in (auroc, accuracy, balanced_accuracy, sensitivity, specificity)}


def metric_named(name: str) -> Metric:
    if name not in METRICS:
        raise InputError(f"Unknown metric {name!r}. Choose one of: {', '.join(METRICS)}.")
    return METRICS[name]
