"""The cut on the log-odds that gives the best balanced accuracy (Youden's index)."""

import numpy as np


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
