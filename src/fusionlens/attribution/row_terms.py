"""Metrics as a sum of one term for each row, so that hundreds of shuffles share one bootstrap.

`estimate + weights @ terms` is the metric of a resample to first order. For AUROC the terms are DeLong's placements.
"""

import numpy as np

from fusionlens.errors import InputError
from fusionlens.stats.metrics import check_metric, class_log_odds, predictions_at

_CELLS = 1 << 17  # variants times rows at once


class RowTerms:
    """The mean of a metric over repeated evaluations of several variants of the same rows.

    Every metric is an average over classes of a mean over some rows. `cut` is the threshold as log-odds.
    """

    def __init__(self, metric: str, y: np.ndarray, classes: int, cut: float, variants: int) -> None:
        check_metric(metric)
        if y.min() == y.max() and metric != "accuracy":
            raise InputError(f"All labels are of one class, so {metric} is undefined. Give rows of every class.")
        self.metric, self.y, self.cut, self.repeats = metric, y, cut, 0
        once = metric == "accuracy" or (classes == 2 and metric != "balanced_accuracy")
        self.classes = [1] if once else np.unique(y).tolist()
        self.means = np.zeros((len(self.classes), variants))
        self.sums = np.zeros((variants, len(y)), np.float32)

    def add(self, logits: np.ndarray) -> None:
        """Count one repeat: (variants, rows, outputs)."""
        self.repeats += 1
        step = max(1, _CELLS // len(self.y))
        for part in (slice(start, start + step) for start in range(0, len(logits), step)):
            ranked = self.metric == "auroc" and logits.shape[-1] > 1
            outputs = class_log_odds(logits[part]) if ranked else logits[part]
            for k, means in zip(self.classes, self.means, strict=True):
                counts, out_of = self._counts(outputs, k)
                means[part] += counts.sum(1, dtype=np.float64) / out_of / len(self._groups(k))
                self.sums[part] += counts * np.float32(1 / out_of)

    def resampled(self, weights: np.ndarray) -> np.ndarray:
        """The metric under each weighting of the rows: (weightings, variants). The first is the estimate."""
        terms, means = self.sums / self.repeats, self.means / self.repeats
        for k, mean in zip(self.classes, means.astype(np.float32), strict=True):
            terms -= np.outer(mean, np.sum([group / group.sum() for group in self._groups(k)], 0, dtype=np.float32))
        shifts = weights @ terms.T
        return (means.sum(0) + (shifts - shifts[0])) / len(means)

    def _groups(self, k: int) -> list[np.ndarray]:
        """The rows that count for class k. AUROC is the same mean over the class and over the rest."""
        if self.metric == "auroc":
            return [self.y == k, self.y != k]
        return [{"accuracy": self.y >= 0, "specificity": self.y != k}.get(self.metric, self.y == k)]

    def _counts(self, outputs: np.ndarray, k: int) -> tuple[np.ndarray, int]:
        """Each variant's and row's successes, and the most that a group can have."""
        group = self._groups(k)[0]
        if self.metric == "auroc":
            return _pairs_in_order(outputs[..., k if outputs.shape[-1] > 1 else 0], group), group.sum() * (~group).sum()
        calls = predictions_at(outputs, self.cut)
        return (calls != k if self.metric == "specificity" else calls == self.y) & group, group.sum()


def _pairs_in_order(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """For each variant and row, how many rows of the other class it is ranked rightly against. A tie is half."""
    count, right = int(positive.sum()), np.empty(scores.shape, np.float32)
    places = np.arange(1, scores.shape[1] + 1, dtype=np.int32)
    for score, out in zip(np.ascontiguousarray(scores), right, strict=True):
        order = score.argsort()
        ranked, labels = score.take(order), positive.take(order)
        positives, rows = labels.cumsum(dtype=np.int32), places  # up to and including each row
        if (tied := ranked[1:] == ranked[:-1]).any():
            ends = np.append(np.flatnonzero(~tied), len(score) - 1)
            sizes = np.diff(ends, prepend=-1)
            positives, rows = (np.repeat(np.convolve(a[ends], [0.5, 0.5])[:-1], sizes) for a in (positives, rows))
        out[order] = labels * (rows - count) + count - positives
    return right
