"""Performance and reliability within parts of the labelled rows. A row that is out of range has NaN reliability."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from fusionlens.errors import InputError
from fusionlens.head import CheckedSample
from fusionlens.stats.estimates import independent_difference, mean, measure, rate

MAX_LEVELS = 12
FEWEST_PATIENTS = 10  # smaller groups are pooled: they tell nothing, and could point to a person
POOLED, UNKNOWN = "(other)", "(not recorded)"


def by_call(rows: CheckedSample, calls: np.ndarray, reliability: np.ndarray, classes: int) -> pd.DataFrame:
    """A row a predicted class: its `rows`, their mean `stated` reliability, and their `accuracy`."""
    lines = [
        {
            "rows": mine.sum(),
            "stated": mean(reliability, rows.patients, mine & ~np.isnan(reliability)).value,
            **rate(calls == rows.labels, rows.patients, mine).columns("accuracy"),
        }
        for mine in calls == np.c_[:classes]
    ]
    return pd.DataFrame(lines)


def by_coverage(
    rows: CheckedSample, calls: np.ndarray, reliability: np.ndarray, classes: int, seed: int
) -> pd.DataFrame:
    """A row for each share of rows `deferred`, the out of range and the least reliable first.

    `accuracy` is among the rows kept. For two classes, so are `sensitivity` and `specificity`, and `cases_deferred`
    is the share of all truly positive rows that was deferred.
    """
    y, patients, right = rows.labels, rows.patients, calls == rows.labels
    stated = np.nan_to_num(reliability, nan=-1)
    # Ties fall at random, since rows may come sorted by their label.
    order = np.lexsort((np.random.default_rng(seed).random(len(y)), stated))
    rank, lines = np.argsort(order), []
    for percent in range(0, 85, 5):
        kept = rank >= (first := len(y) * percent // 100)
        line = {"deferred": percent / 100, "below": max(stated[order[first]], 0)}
        line |= rate(right, patients, kept).columns("accuracy")
        if classes == 2:
            line |= rate(right, patients, kept & (y == 1)).columns("sensitivity")
            line |= rate(right, patients, kept & (y == 0)).columns("specificity")
            line |= rate(~kept, patients, y == 1).columns("cases_deferred")
        lines.append(line)
    return pd.DataFrame(lines)


def by_subgroup(
    rows: CheckedSample, logits: np.ndarray, calls: np.ndarray, reliability: np.ndarray, groups: pd.DataFrame
) -> pd.DataFrame:
    """A row for each `level` of each `column`, with every metric.

    `gap` is accuracy minus the mean `stated` reliability, and `behind` the AUROC of the other rows minus this level's.
    """
    if len(groups) != len(rows):
        raise InputError(f"There are {len(rows)} rows, but `groups` has {len(groups)}.")
    lines = []
    for column in groups:
        levels = _levels(groups[column].reset_index(drop=True), rows.patients)
        for level in levels.cat.categories:
            mine = (levels == level).to_numpy()
            line = {"column": str(column), "level": level, "rows": mine.sum()}
            lines.append(line | _within(rows, logits, calls, reliability, mine))
    return pd.DataFrame(lines)


def _within(
    rows: CheckedSample, logits: np.ndarray, calls: np.ndarray, reliability: np.ndarray, mine: np.ndarray
) -> dict[str, Any]:
    y, patients, known = rows.labels, rows.patients, mine & ~np.isnan(reliability)
    line: dict[str, Any] = {"patients": len(np.unique(patients[mine]))}
    if line["patients"] < FEWEST_PATIENTS:
        return line
    metrics = measure(logits[mine], y[mine], patients[mine], calls[mine])
    for name, estimate in metrics.items():
        line |= estimate.columns(name)
    if not mine.all():
        others = measure(logits[~mine], y[~mine], patients[~mine], calls[~mine])["auroc"]
        behind = independent_difference(others.triple, metrics["auroc"].triple)
        line |= zip(("behind", "behind_low", "behind_high"), behind, strict=True)
    gap, right = mean((calls == y) - reliability, patients, known), rate(calls == y, patients, known)
    stated = mean(reliability, patients, known).value
    if right.value in (0, 1):  # the rows then show no spread of their own
        return line | {
            "stated": stated,
            "gap": gap.value,
            "gap_low": right.low - stated,
            "gap_high": right.high - stated,
        }
    return line | {"stated": stated, **gap.columns("gap")}


def _levels(values: pd.Series, patients: np.ndarray) -> pd.Series:
    """Thirds of a number, or the commonest categories, as an ordered categorical with no empty level."""
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > MAX_LEVELS:
        edges = sorted({float(f"{edge:.3g}") for edge in values.quantile([1 / 3, 2 / 3])})
        order = [
            f"under {edges[0]:g}",
            *(f"{a:g} to under {b:g}" for a, b in pairwise(edges)),
            f"{edges[-1]:g} and over",
        ]
        text = pd.cut(values, [-np.inf, *edges, np.inf], right=False, labels=order).astype(object)
    else:
        text = values.astype(object).map(lambda v: f"{v:g}" if isinstance(v, float) else str(v), na_action="ignore")
        sizes = pd.Series(patients).groupby(text).nunique()
        order = sorted(sizes[sizes >= FEWEST_PATIENTS].nlargest(MAX_LEVELS).index)
        text = text.where(text.isin(order) | text.isna(), POOLED)
    names = list(dict.fromkeys([*order, POOLED, UNKNOWN]))
    return pd.Series(pd.Categorical(text.fillna(UNKNOWN), names)).cat.remove_unused_categories()
