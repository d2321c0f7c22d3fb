"""Cuts on the log-odds: at a risk, at a share of some rows, and at the best balanced accuracy (Youden's index)."""

from math import floor, isfinite

import numpy as np
from scipy.special import logit

_TIED = 1e-5  # rounding, which depends on a row's place in its batch, moves its log-odds by less
_PAST_THE_END = 0.01  # how far beyond the most extreme row a cut lies


def cut_at_risk(risk: float) -> float:
    """The log-odds that flag a row whose probability is at least `risk`, also where it is exactly that."""
    cut = float(logit(risk))
    if not cut or not isfinite(cut):
        return cut
    return cut - 2 * float(np.spacing(abs(cut) + 2))  # a row's own log-odds may have been rounded the other way


def allowed_rank(rows: int, share: float) -> int:
    """The highest rank among `rows` that a new row falls below with a chance of at most `share`; 0 if there is none.

    >>> allowed_rank(19, 0.1), allowed_rank(8, 0.1)
    (2, 0)
    """
    return min(floor((rows + 1) * share + 1e-9), rows)


def cut_below(score: np.ndarray, counted: np.ndarray, share: float) -> float:
    """The highest cut under which at most `share` of new rows like those in the mask `counted` are expected to lie.

    It is halfway from the counted row at `allowed_rank` to the next lower score. Where the counted rows are too few
    for so small a share, it is under them all; and where there are none, under every row.

    >>> cut_below(np.arange(20.0), counted=np.arange(20) > 0, share=0.1)
    1.5
    """
    score = score.astype(np.float64)
    values = score[counted]
    position = max(allowed_rank(len(values), share) - 1, 0)
    edge = np.partition(values, position)[position] if len(values) else score.min()
    lower = score[score < edge - _TIED]
    return float((edge + lower.max()) / 2 if len(lower) else edge - _PAST_THE_END)


def cut_above(score: np.ndarray, counted: np.ndarray, share: float) -> float:
    """The mirror of `cut_below`: the lowest cut that at most `share` of such new rows are expected to reach."""
    return -cut_below(-score, counted, share)


def balanced_cut(score: np.ndarray, y: np.ndarray) -> float:
    """The log-odds from which rows are predicted positive; 0 where there is nothing to choose.

    >>> balanced_cut(np.array([-3.0, -2.0, -1.0, 4.0]), np.array([0, 0, 1, 1]))
    -1.5
    """
    return balanced_cut_and_predictions(score, y)[0]


def balanced_cut_and_predictions(score: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """The cut with the best balanced accuracy, and each row's prediction at the cut that the other rows would choose.

    Rows that chose a cut flatter it. These leave-one-out predictions do not, and cost no search of their own: leaving
    a row out moves the index of every cut above it by the same amount.
    """
    y = y.astype(np.int64, copy=False)
    values, place = np.unique(score, return_inverse=True)
    if len(values) < 2 or y.min() == y.max():
        return 0.0, (score >= 0).astype(np.int64)
    running_counts = np.bincount(2 * place + y, minlength=2 * len(values)).reshape(-1, 2).cumsum(0)
    under_cut = running_counts[:-1]  # (cuts, classes)
    class_sizes = running_counts[-1]
    best = int((under_cut @ ([1, -1] / class_sizes)).argmax())
    predictions = np.empty((len(values), 2), np.int64)  # for a row that is left out, by its value and its class
    for label in (0, 1):
        sizes_without_row = class_sizes - (np.arange(2) == label)
        row_weights = [1, -1] / np.maximum(sizes_without_row, 1)
        index = under_cut @ row_weights
        best_below = np.concatenate([[-np.inf], np.maximum.accumulate(index)])
        best_above = np.concatenate([np.maximum.accumulate(index[::-1])[::-1], [-np.inf]]) - row_weights[label]
        tied = np.abs(best_below - best_above) < 1e-12
        predictions[:, label] = np.where(tied, np.arange(len(values)) > best, best_below > best_above)
    return float(values[best : best + 2].mean(dtype=np.float64)), predictions[place, y]
