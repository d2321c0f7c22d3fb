"""Metrics as a sum of one term for each row, so that hundreds of shuffles share one bootstrap.

`estimate + weights @ terms` is the metric of a resample to first order. For AUROC the terms are DeLong's placements.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import log_softmax

from fusionlens.errors import InputError
from fusionlens.stats.metrics import predict

# These metrics are the share of right calls, averaged over groups of rows.
_GROUPS: dict[str, Callable[[np.ndarray], list[np.ndarray]]] = {
    "accuracy": lambda y: [y >= 0],
    "balanced_accuracy": lambda y: [y == k for k in np.unique(y)],
    "sensitivity": lambda y: [y > 0],
    "specificity": lambda y: [y == 0],
}
METRICS = ("auroc", *_GROUPS)


class RowTerms:
    """The mean of a metric over repeated evaluations of several variants of the same rows."""

    def __init__(self, metric: str, y: np.ndarray, threshold: float, variants: int) -> None:
        if metric not in METRICS:
            raise InputError(f"Unknown metric {metric!r}. Choose one of: {', '.join(METRICS)}.")
        if y.min() == y.max() and metric != "accuracy":
            raise InputError(f"All labels are of one class, so {metric} is undefined. Give rows of every class.")
        self.metric, self.y, self.threshold, self.repeats = metric, y, threshold, 0
        self.groups = _GROUPS[metric](y) if metric in _GROUPS else []
        if not all(group.any() for group in self.groups):
            raise InputError(f"No row is of the class that {metric} is measured on.")
        self.sums = np.zeros((variants, len(y)), np.float32)
        self.areas = np.zeros(variants)

    def add(self, logits: np.ndarray) -> None:
        """Count one repeat: (variants, rows, outputs)."""
        self.repeats += 1
        if self.groups:
            self.sums += predict(logits, self.threshold) == self.y
            return
        for variant, values in enumerate(logits):
            binary = values.shape[1] == 1
            scores = values if binary else log_softmax(values.astype(np.float64), -1)
            classes = [1] if binary else np.unique(self.y)
            for k in classes:
                area, terms = _placements(scores[:, 0 if binary else k], self.y == k)
                self.areas[variant] += area / len(classes)
                self.sums[variant] += terms / len(classes)

    def resampled(self, weights: np.ndarray) -> np.ndarray:
        """The metric under each weighting of the rows: (weightings, variants). The first is the estimate."""
        terms, estimate = self.sums / self.repeats, self.areas / self.repeats
        for group in self.groups:
            mean = self.sums[:, group].mean(1, dtype=np.float64) / self.repeats
            terms[:, group] = (terms[:, group] - mean[:, None]) / (group.sum() * len(self.groups))
            estimate += mean / len(self.groups)
        if self.groups:
            terms[:, ~np.any(self.groups, axis=0)] = 0
        shifts = weights @ terms.T
        return estimate + (shifts - shifts[0])


def _placements(score: np.ndarray, positive: np.ndarray) -> tuple[float, np.ndarray]:
    order = np.argsort(score)
    ranked, positive = score[order], positive[order]
    positives_below = np.cumsum(positive, dtype=np.float32) - positive
    count = int(positive.sum())
    rest = len(score) - count
    below = np.arange(len(score), dtype=np.float32)
    if (tied := ranked[1:] == ranked[:-1]).any():  # a tie counts as half
        starts = np.flatnonzero(np.concatenate([[True], ~tied]))
        sizes = np.diff(starts, append=len(score))
        edges = np.append(positives_below[starts], count)
        positives_below, below = np.repeat((edges[:-1] + edges[1:]) / 2, sizes), np.repeat(starts + sizes / 2, sizes)
    wins = below - positives_below
    area = float(wins.sum(where=positive, dtype=np.float64)) / (count * rest)
    terms = np.empty(len(score), np.float32)
    terms[order] = np.where(positive, (wins / rest - area) / count, (1 - area - positives_below / count) / rest)
    return area, terms
