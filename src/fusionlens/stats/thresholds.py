"""The cut on the log-odds that gives the best balanced accuracy (Youden's index)."""

import numpy as np


def _gains(score: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Distinct scores, each row's place among them, its part in the index, and the index of a cut above each score."""
    values, place = np.unique(score, return_inverse=True)
    part = np.where(y == 1, -1 / max(y.sum(), 1), 1 / max(len(y) - y.sum(), 1))
    return values.astype(np.float64), place, part, np.cumsum(np.bincount(place, part))[:-1]


def balanced_cut(score: np.ndarray, y: np.ndarray) -> float:
    """The log-odds from which rows are called positive; 0 where there is nothing to choose."""
    return balanced_cut_and_calls(score, y)[0]


def balanced_cut_and_calls(score: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """`balanced_cut`, and each row's call under the cut that the other rows would have chosen.

    Rows that chose a cut flatter it. These leave-one-out calls do not, and cost no second search: leaving a row out
    moves the index of every cut above it by the same amount.
    """
    values, place, part, gain = _gains(score, y)
    if len(values) < 2 or y.min() == y.max():
        return 0.0, (score >= 0).astype(np.int64)
    best = int(gain.argmax())
    below = np.concatenate([[-np.inf], np.maximum.accumulate(gain)])[place]
    above = np.concatenate([np.maximum.accumulate(gain[::-1])[::-1], [-np.inf]])[place] - part
    calls = np.where(np.abs(below - above) < 1e-12, place > best, below > above)
    return float(values[best : best + 2].mean()), calls.astype(np.int64)
