"""What a challenger changes within each subgroup, paired with the model in use on the same patients."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from fusionlens import privacy
from fusionlens.fairness.levels import group_levels
from fusionlens.stats.estimates import Estimate, Z, area_under_roc, difference, rate

FALSE_REJECTIONS = 0.025  # the chance that any of all the comparisons shows a fall where there is none
_COLUMNS = ["column", "group", "measure"]
_COLUMNS += [f"{name}{end}" for name in ("champion", "challenger", "change") for end in ("", "_low", "_high")]


@dataclass(frozen=True)
class Outputs:
    """Patient data: one model's `logits` (rows, outputs) and predicted classes."""

    logits: np.ndarray
    predictions: np.ndarray


@dataclass(frozen=True)
class GroupChanges:
    """Aggregates only.

    Attributes:
        table: a row for each `group` of each `column`, and each `measure`: `champion`, `challenger` and their `change`
            with 95% intervals, and whether a fall `is_clear` after allowing for the number of rows in this table.
        unjudged: the groups that have too few patients of a class for some measure.
    """

    table: pd.DataFrame
    unjudged: tuple[str, ...]


def group_changes(
    champion: Outputs, challenger: Outputs, y: np.ndarray, patients: np.ndarray, groups: pd.DataFrame
) -> GroupChanges:
    """Compare two models in the groups of each column: by AUROC, and sensitivity and specificity, or else accuracy."""
    lines = []
    unjudged = []
    for column, values in groups.items():
        levels = group_levels(values, patients)
        for code, group in enumerate(levels.descriptions):
            rows = np.flatnonzero(levels.codes == code)
            before = _measures(champion, y, patients, rows)
            after = _measures(challenger, y, patients, rows)
            for measure in after:
                lines.append(
                    {"column": column, "group": group, "measure": measure} | pair(before[measure], after[measure])
                )
            if "auroc" not in after:
                unjudged.append(group)
    table = pd.DataFrame(lines, columns=_COLUMNS)
    wider = ndtri(1 - FALSE_REJECTIONS / max(len(table), 1)) / Z  # Bonferroni's
    is_clear = table["change"] + wider * (table["change_high"] - table["change"]) < 0
    return GroupChanges(table.assign(is_clear=is_clear.astype(bool)), tuple(unjudged))


def pair(champion: Estimate, challenger: Estimate, change: Estimate | None = None) -> dict[str, float]:
    """The cells `champion`, `challenger` and `change`, each with its interval."""
    change = change or difference(challenger, champion)
    return champion.columns("champion") | challenger.columns("challenger") | change.columns("change")


def flagging_as_many(margins: np.ndarray, count: int) -> np.ndarray:
    """Predictions that flag the `count` rows which lie furthest above their thresholds, and any that tie with them.

    >>> flagging_as_many(np.array([0.5, -1.0, -0.2]), 2).tolist()
    [1, 0, 1]
    """
    if not count:
        return np.zeros(len(margins), np.int64)
    return (margins >= np.sort(margins)[-count]).astype(np.int64)


def _measures(outputs: Outputs, y: np.ndarray, patients: np.ndarray, rows: np.ndarray) -> dict[str, Estimate]:
    """Those that the rows at these positions have enough patients for."""
    y = y[rows]
    patients = pd.factorize(patients[rows])[0]
    right = outputs.predictions[rows] == y
    has_enough = {k: privacy.group_size(y == k, patients) >= privacy.SMALLEST_GROUP for k in np.unique(y)}
    measures = {}
    if outputs.logits.shape[1] == 1:
        for name, label in (("sensitivity", 1), ("specificity", 0)):
            if has_enough.get(label):
                measures[name] = rate(right, patients, y == label)
    elif not privacy.is_small(patients.max() + 1):
        measures["accuracy"] = rate(right, patients)
    if len(has_enough) > 1 and all(has_enough.values()):
        measures["auroc"] = area_under_roc(outputs.logits[rows], y, patients)
    return measures
