"""Performance and reliability within parts of the labelled rows. A row that is out of range has NaN reliability."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.errors import InputError
from fusionlens.head import CheckedSample
from fusionlens.stats.estimates import area_under_roc, independent_difference, mean, measure, rate

MAX_LEVELS = privacy.MOST_LEVELS
UNKNOWN = "(not recorded)"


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
    """A row for each `level` of each `column`, with every metric. No level is a small group, or leaves one over.

    `gap` is accuracy minus the mean `stated` reliability, and `behind` the AUROC of the other rows minus this level's.
    """
    if len(groups) != len(rows):
        raise InputError(f"There are {len(rows)} rows, but `groups` has {len(groups)}.")
    if privacy.is_small(rows.patient_count):
        return pd.DataFrame(columns=["column", "level", "rows", "patients"])
    lines = []
    for column in groups:
        for level, members in _levels(groups[column].reset_index(drop=True), rows.patients).items():
            patients = privacy.group_size(members, rows.patients)
            line = {"column": str(column), "level": level, "rows": members.sum(), "patients": patients}
            line |= _performance_within(rows, logits, predictions, members)
            line |= _reliability_within(rows, predictions, reliability, members)
            lines.append(line)
    return pd.DataFrame(lines)


def _performance_within(
    rows: CheckedSample, logits: np.ndarray, predictions: np.ndarray, members: np.ndarray
) -> dict[str, Any]:
    metrics = measure(logits[members], rows.labels[members], rows.patients[members], predictions[members])
    cells: dict[str, Any] = {}
    for name, estimate in metrics.items():
        cells |= estimate.columns(name)
    others = ~members
    if others.any():
        auroc_of_others = area_under_roc(logits[others], rows.labels[others], rows.patients[others])
        behind, low, high = independent_difference(auroc_of_others.triple, metrics["auroc"].triple)
        cells |= {"behind": behind, "behind_low": low, "behind_high": high}
    return cells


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


def _levels(values: pd.Series, patients: np.ndarray) -> dict[str, np.ndarray]:
    """Each level's mask of rows, in the order of a report: thirds of a number, or the commonest categories."""
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > MAX_LEVELS:
        text, order = _thirds(values)
    else:
        text = values.astype(object).map(_as_text, na_action="ignore")
        order = sorted(text.dropna().unique())
    most = MAX_LEVELS
    if privacy.group_size(text.isna(), patients) >= privacy.SMALLEST_GROUP:
        most += 1
    text = text.astype(object).where(text.notna(), UNKNOWN)
    levels = privacy.pooled(text, patients, most)

    places = {name: place for place, name in enumerate([*order, privacy.OTHER, UNKNOWN])}
    # A level that took in rarer values has a new name, and stands where the first of its values would.
    place_of_row = levels.map(places).fillna(text.map(places))
    names = place_of_row.groupby(levels).min().sort_values().index
    return {name: (levels == name).to_numpy() for name in names}


def _thirds(values: pd.Series) -> tuple[pd.Series, list[str]]:
    """The name of each number's third, and those names in rising order."""
    edges = sorted({float(f"{edge:.3g}") for edge in values.quantile([1 / 3, 2 / 3])})
    middle = [f"{low:g} to under {high:g}" for low, high in pairwise(edges)]
    names = [f"under {edges[0]:g}", *middle, f"{edges[-1]:g} and over"]
    return pd.cut(values, [-np.inf, *edges, np.inf], right=False, labels=names).astype(object), names


def _as_text(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)
