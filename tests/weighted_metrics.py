"""Metrics under many row weightings (weightings, rows) at once: the bootstrap that closed forms are tested against."""

import numpy as np
from scipy.special import expit, softmax

from fusionlens.stats.metrics import class_log_odds, predict

_CELLS = 1 << 18


def probabilities(logits):
    """The probability of every class: (..., rows, classes)."""
    logits = logits.astype(np.float64)
    return expit(np.concatenate([-logits, logits], -1)) if logits.shape[-1] == 1 else softmax(logits, -1)


def _ratio(top, bottom):
    return np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)


def _mean(values, weights, among):
    return _ratio(weights @ (values * among).astype(weights.dtype), weights @ among.astype(weights.dtype))


def _auroc(score, positive, weights):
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


def auroc(logits, y, weights, threshold):
    if logits.shape[-1] == 1:
        return _auroc(logits[:, 0], y == 1, weights)
    scores = class_log_odds(logits)
    return np.mean([_auroc(scores[:, k], y == k, weights) for k in np.unique(y)], axis=0)


def accuracy(logits, y, weights, threshold):
    return _mean(predict(logits, threshold) == y, weights, np.ones(len(y), bool))


def balanced_accuracy(logits, y, weights, threshold):
    right = predict(logits, threshold) == y
    return np.mean([_mean(right, weights, y == k) for k in np.unique(y)], axis=0)


def sensitivity(logits, y, weights, threshold):
    if logits.shape[-1] > 1:
        return balanced_accuracy(logits, y, weights, threshold)
    return _mean(predict(logits, threshold) == y, weights, y == 1)


def specificity(logits, y, weights, threshold):
    calls = predict(logits, threshold)
    return np.mean(
        [_mean(calls != k, weights, y != k) for k in (np.unique(y) if logits.shape[-1] > 1 else [1])], axis=0
    )


METRICS = {f.__name__: f for f in (auroc, accuracy, balanced_accuracy, sensitivity, specificity)}
