"""Moments of the fusion layer that describe no small group of training patients.

A column's covariances with the others are the mean values of the patients whom it marks. So a column that marks one
patient gives all their values away, and so does the difference of two columns. Two steps prevent that:

- Rows of a small group take an ordinary value of that input, before any moment is computed.
- Correlations are kept only between columns that vary across many patients. Categories, 0/1 columns and columns that a
  few patients dominate count as independent of all others.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.head import CheckedSample, Layout, Moments

_FEWEST_VALUES = 11  # with fewer, a column is a code, and its covariances give counts of patients who share two codes
_DOMINANT_SHARE = 0.5  # of a column's variance, if the largest small group holds it
_TWIN_CORRELATION = 0.9  # past this, the difference of two columns may mark patients whom neither does
_ROUNDING = 1e-5  # of float32 features, relative to a column's spread


def shareable_moments(exact: Moments, rows: CheckedSample, layout: Layout) -> Moments:
    """The moments of the training `rows` as far as they may be shared; equal to `exact` if nothing is withheld."""
    z = _without_small_groups(rows, layout)
    moments = exact
    if not np.array_equal(z, rows.z):
        moments = replace(Moments.of(z, layout, exact.absent), codes=exact.codes)

    in_category = layout.mask(layout.categorical)[layout.owner]
    independent = in_category | _marking_columns(z, moments.covariance, rows.patients)
    kept = np.outer(~independent, ~independent)
    np.fill_diagonal(kept, True)
    for name in layout.categorical:  # within a category, covariances follow from the shares of its common values
        kept[layout.slices[name], layout.slices[name]] = True
    return replace(moments, covariance=np.where(kept, moments.covariance, 0))


def _without_small_groups(rows: CheckedSample, layout: Layout) -> np.ndarray:
    z = rows.z.copy()
    for (name, columns), absent in zip(layout.slices.items(), rows.missing.T, strict=True):
        if name in layout.categorical:
            z[:, columns] = _common_levels(z[:, columns], rows.patients)
            continue
        if not privacy.may_count(absent, rows.patients):
            z[:, columns] = _without_rare_gaps(z[:, columns], absent, rows.patients)
        for column in range(columns.start, columns.stop):
            z[:, column] = np.nan_to_num(privacy.censored(z[:, column], rows.patients))
    return z


def _common_levels(block: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """A category's columns, with the level of each small group replaced by the commonest."""
    levels, codes = np.unique(block, axis=0, return_inverse=True)
    common = privacy.common_values(pd.Series(codes.ravel()), patients).index
    if common.empty:
        return np.broadcast_to(levels[0], block.shape)
    return levels[np.where(np.isin(codes.ravel(), common), codes.ravel(), common[0])]


def _without_rare_gaps(block: np.ndarray, absent: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """An input's columns as if no row lacked it or, where only a small group has it, as if every row did."""
    if privacy.is_small(privacy.group_size(~absent, patients)):
        return np.broadcast_to(block[absent][0] if absent.any() else 0, block.shape)
    mean = block[~absent].mean(0, dtype=np.float64)
    # Stretched so that the variance stays that of the rows which have the input, and does not count the others.
    stretched = mean + (block - mean) / np.sqrt(1 - absent.mean())
    return np.where(absent[:, None], mean, stretched)


def _marking_columns(z: np.ndarray, covariance: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """True for each column that could single out a small group, alone or less a multiple of its nearest twin."""
    spread = np.sqrt(np.diag(covariance))
    divisor = np.where(spread > 0, spread, np.inf)
    marking = np.zeros(len(spread), bool)
    for column, values in enumerate(z.T):
        if spread[column] == 0:
            continue
        deviations = (values - values.mean(dtype=np.float64)) / spread[column]
        marking[column] = len(pd.unique(values)) < _FEWEST_VALUES or _is_dominated(deviations, patients)

        correlations = covariance[column] / (spread[column] * divisor)
        correlations[column] = 0
        twin = np.abs(correlations).argmax()
        if abs(correlations[twin]) > _TWIN_CORRELATION:
            twin_deviations = (z[:, twin] - z[:, twin].mean(dtype=np.float64)) / spread[twin]
            residuals = deviations - correlations[twin] * twin_deviations
            if np.abs(residuals).max() > _ROUNDING and _is_dominated(residuals, patients):
                marking[column] = True
    return marking


def _is_dominated(deviations: np.ndarray, patients: np.ndarray) -> bool:
    """Whether a small group holds most of the sum of squares."""
    squares = np.bincount(patients, deviations**2)
    group = min(privacy.SMALLEST_GROUP - 1, len(squares))
    return bool(np.partition(squares, -group)[-group:].sum() > _DOMINANT_SHARE * squares.sum())
