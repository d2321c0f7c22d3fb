"""Shorten labelled records, so that how much of the window they span tells nothing of their class.

A record that stops at a death or a discharge differs in its extremes, its gaps and its mask, so leaving out a column
would not hide its length. Instead, where the classes' lengths differ, every class is given the same ones.
"""

import numpy as np
import pandas as pd

from fusionlens import privacy

_NEARLY_WHOLE = 0.95  # of the window
_CHANCE = 0.01


def reaches(edges: np.ndarray, furthest: float) -> np.ndarray:
    """How far each record goes, as a share of the window: infinity if it goes all the way, and -1 if not into it.

    Args:
        edges: the time of each record's last line, which may lie outside the window; NaN without any.
        furthest: the latest time of any reading inside a window.
    """
    return np.where(edges >= min(furthest, _NEARLY_WHOLE), np.inf, np.where(edges < 0, -1, edges))


def matched(reach: np.ndarray, labels: pd.DataFrame, patients: pd.Series, ties: np.ndarray) -> np.ndarray:
    """`reach`, shortened as little as gives every class the same distribution, for each outcome that it tells.

    Args:
        labels: a column for each outcome; NaN where a case has none.
        ties: numbers that put the cases of one reach in an arbitrary order, whatever the order of the rows.

    >>> labels = pd.DataFrame({"died": [0] * 20 + [1] * 20})
    >>> reach = matched(np.repeat([np.inf, 0.5, np.inf], [20, 15, 5]), labels, pd.Series(range(40)), np.arange(40))
    >>> pd.crosstab(labels["died"], reach).to_numpy().tolist()
    [[15, 5], [15, 5]]
    """
    reach = reach.copy()
    for _, outcome in labels.items():
        classes = [np.flatnonzero((outcome == label) & ~np.isnan(reach)) for label in outcome.dropna().unique()]
        large = [reach[rows] for rows in classes if patients.iloc[rows].nunique() >= privacy.SMALLEST_GROUP]
        if not _differ(large):
            continue
        for rows in classes:
            in_order = rows[np.lexsort((ties[rows], reach[rows]))]
            shares = (np.arange(len(rows)) + 0.5) / len(rows)
            quantiles = [np.sort(other)[(shares * len(other)).astype(int)] for other in large]
            reach[in_order] = np.min([reach[in_order], *quantiles], axis=0)
    return reach


def _differ(samples: list[np.ndarray]) -> bool:
    """By the test of Kruskal and Wallis, on the records' reaches and on how far those lie from the middle."""
    from scipy.stats import kruskal

    if len(samples) < 2:
        return False
    samples = [np.minimum(sample, 1) for sample in samples]
    middle = np.median(np.concatenate(samples))
    views = [samples, [np.abs(sample - middle) for sample in samples]]
    return any(np.ptp(np.concatenate(view)) > 0 and kruskal(*view).pvalue < _CHANCE for view in views)
