"""Performance and reliability within parts of the labelled rows. A row that is out of range has NaN reliability."""

from typing import Any

import numpy as np
import pandas as pd

from fusionlens.fairness import Outcomes
from fusionlens.fairness.subgroups import named_levels
from fusionlens.fairness.table import GroupMeasures
from fusionlens.head import CheckedSample
from fusionlens.stats.estimates import mean, rate


def by_prediction(rows: CheckedSample, predictions: np.ndarray, reliability: np.ndarray, classes: int) -> pd.DataFrame:
    """A row a predicted class: its `rows`, their mean `stated` reliability, and their `accuracy`."""
    right = predictions == rows.labels
    in_range = ~np.isnan(reliability)
    lines = []
    for label in range(classes):
        members = predictions == label
        stated = mean(reliability, rows.patients, members & in_range).value
        accuracy = rate(right, rows.patients, members)
        lines.append({"rows": members.sum(), "stated": stated, **accuracy.columns("accuracy")})
    return pd.DataFrame(lines)


def by_coverage(
    rows: CheckedSample, predictions: np.ndarray, reliability: np.ndarray, classes: int, seed: int
) -> pd.DataFrame:
    """A row for each share of rows `deferred`, the out of range and the least reliable first.

    `accuracy` is among the rows kept. For two classes, so are `sensitivity` and `specificity`, and `cases_deferred`
    is the share of all truly positive rows that was deferred.
    """
    y = rows.labels
    patients = rows.patients
    right = predictions == y
    stated = np.nan_to_num(reliability, nan=-1)
    # Ties fall at random, since rows may come sorted by their label.
    order = np.lexsort((np.random.default_rng(seed).random(len(y)), stated))
    rank = np.argsort(order)
    lines = []
    for percent in range(0, 85, 5):
        deferred_rows = len(y) * percent // 100
        kept = rank >= deferred_rows
        line = {"deferred": percent / 100, "below": max(stated[order[deferred_rows]], 0)}
        line |= rate(right, patients, kept).columns("accuracy")
        if classes == 2:
            line |= rate(right, patients, kept & (y == 1)).columns("sensitivity")
            line |= rate(right, patients, kept & (y == 0)).columns("specificity")
            line |= rate(~kept, patients, y == 1).columns("cases_deferred")
        lines.append(line)
    return pd.DataFrame(lines)


def by_subgroup(
    rows: CheckedSample, logits: np.ndarray, predictions: np.ndarray, reliability: np.ndarray, groups: pd.DataFrame
) -> pd.DataFrame:
    """A row for each `level` of each `column`, with the measures of `Subgroups.table`.

    `gap` is accuracy minus the mean `stated` reliability.
    """
    outcomes = Outcomes(rows.labels, predictions, logits, rows.patients)
    tables = []
    for levels in named_levels(outcomes, groups):
        stated = [_reliability_within(rows, predictions, reliability, levels.codes == g) for g in range(len(levels))]
        tables.append(GroupMeasures(outcomes, levels).table().join(pd.DataFrame(stated)))
    if not tables:
        return pd.DataFrame(columns=["column", "level", "rows", "patients"])
    return pd.concat(tables, ignore_index=True)


def _reliability_within(
    rows: CheckedSample, predictions: np.ndarray, reliability: np.ndarray, members: np.ndarray
) -> dict[str, Any]:
    in_range = members & ~np.isnan(reliability)
    right = predictions == rows.labels
    stated = mean(reliability, rows.patients, in_range).value
    accuracy = rate(right, rows.patients, in_range)
    cells = {"stated": stated, **mean(right - reliability, rows.patients, in_range).columns("gap")}
    if accuracy.value in (0, 1):  # the rows then show no spread of their own
        cells |= {"gap_low": accuracy.low - stated, "gap_high": accuracy.high - stated}
    return cells
