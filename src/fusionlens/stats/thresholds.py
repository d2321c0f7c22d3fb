"""The cut on the log-odds that gives the best balanced accuracy (Youden's index)."""

import numpy as np


def balanced_cut(score: np.ndarray, y: np.ndarray) -> float:
    """The log-odds from which rows are called positive; 0 where there is nothing to choose."""
    return balanced_cut_and_calls(score, y)[0]


def balanced_cut_and_calls(score: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """`balanced_cut`, and each row's call under the cut that the other rows would have chosen.

    Rows that chose a cut flatter it. These leave-one-out calls do not, and cost no search of their own: leaving a row
    out moves the index of every cut above it by the same amount.
    """
    y = y.astype(np.int64, copy=False)
    values, place = np.unique(score, return_inverse=True)
    if len(values) < 2 or y.min() == y.max():
        return 0.0, (score >= 0).astype(np.int64)
    counts = np.bincount(2 * place + y, minlength=2 * len(values)).reshape(-1, 2).cumsum(0)
    under, sizes = counts[:-1], counts[-1]  # by class: the rows under each cut, and all rows
    best = int((under @ ([1, -1] / sizes)).argmax())
    calls = np.empty((len(values), 2), np.int64)
    for label in (0, 1):
        part = [1, -1] / np.maximum(sizes - (np.arange(2) == label), 1)
        index = under @ part
        below = np.concatenate([[-np.inf], np.maximum.accumulate(index)])
        above = np.concatenate([np.maximum.accumulate(index[::-1])[::-1], [-np.inf]]) - part[label]
        calls[:, label] = np.where(np.abs(below - above) < 1e-12, np.arange(len(values)) > best, below > above)
    return float(values[best : best + 2].mean(dtype=np.float64)), calls[place, y]
