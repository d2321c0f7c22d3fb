"""How the inputs of one cohort differ from those of another."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from fusionlens import privacy
from fusionlens.inputs import Input, file_inputs
from fusionlens.models import EncodedCohort, Model
from fusionlens.spelling import fold
from fusionlens.stats.estimates import Z, independent_difference, mean, rate

SHIFTED = 0.25  # standard deviations; past this, groups are commonly held to be unlike
_COLUMNS = ["what", "before", "after", "shift", "shift_low", "shift_high", "surely"]


@dataclass(frozen=True)
class _Aspect:
    """One number that describes an input, for each old and each new row; NaN where a row has none."""

    what: str
    old: np.ndarray
    new: np.ndarray
    is_share: bool = False


def measure_drift(model: Model, old: EncodedCohort, new: EncodedCohort) -> pd.DataFrame:
    """For each of the model's inputs, what about it moved most between two cohorts that the model encoded.

    An input is compared by whatever its kind describes, and by its fusion features if that is nothing or it has files.

    Returns:
        A row an input: `what` moved most, its mean `before` and `after`, the `shift` with `shift_low` and `shift_high`,
        and whether it has clearly `shifted`. A shift is a difference of means in pooled standard deviations. A mean
        that would count a small group is NaN, and the shift's interval allows for any size of that group.
    """
    old_patients = pd.factorize(old.table["patient"])[0]
    new_patients = pd.factorize(new.table["patient"])[0]
    lines = {}
    comparisons = 0
    for name, spec in model.inputs.items():
        aspects = _aspects(name, spec, old, new, model.layout.slices[name])
        shifts = [shift for aspect in aspects if (shift := _shift(aspect, old_patients, new_patients))]
        comparisons += len(shifts)
        # Ranking by the surest part of a shift keeps the noisiest of many columns from being picked.
        largest = max(shifts, key=lambda shift: (shift["surely"], abs(shift["shift"])), default=None)
        lines[name] = largest or {"what": "too few patients to tell"}
    table = pd.DataFrame(lines.values(), list(lines), _COLUMNS)
    surely = table.pop("surely")
    size = table["shift"].abs()
    widening = -ndtri(0.025 / max(comparisons, 1)) / Z  # Bonferroni's, as an input may have hundreds of aspects
    is_beyond_chance = size > widening * (size - surely)
    return table.assign(shifted=(size > SHIFTED) & (surely > SHIFTED / 2) & is_beyond_chance)


def _aspects(name: str, spec: Input, old: EncodedCohort, new: EncodedCohort, columns: slice) -> Iterator[_Aspect]:
    old_absent = spec.absent(name, old.table)
    new_absent = spec.absent(name, new.table)
    yield _Aspect("share absent", old_absent.astype(float), new_absent.astype(float), is_share=True)

    old_numbers = spec.measurements(name, old.table)
    new_numbers = spec.measurements(name, new.table)
    for field in old_numbers:
        what = "mean" if field == name else f"mean of {field}"
        yield _Aspect(what, old_numbers[field].to_numpy(float), new_numbers[field].to_numpy(float))

    old_groups = spec.groups(name, old.table)
    if old_groups is not None:
        yield from _shares(old_groups, spec.groups(name, new.table), old.table["patient"], new.table["patient"])
    elif old_numbers.columns.empty or file_inputs({name: spec}):
        # An encoder treats the files that it was trained on differently from all others.
        old_absent = old_absent | (old.table["split"] == "train").to_numpy()
        old_z = np.where(old_absent[:, None], np.nan, old.z[:, columns])
        new_z = np.where(new_absent[:, None], np.nan, new.z[:, columns])
        for column in range(old_z.shape[1]):
            yield _Aspect(f"encoded feature {column + 1}", old_z[:, column], new_z[:, column])


def _shares(old: pd.Series, new: pd.Series, old_patients: pd.Series, new_patients: pd.Series) -> Iterator[_Aspect]:
    """The share of each value that may be named, among the rows with such a value. Letter case does not count."""
    values = pd.concat([old, new], ignore_index=True)
    keys = values.astype("category").map(fold, na_action="ignore").astype("str")
    patients = pd.concat([old_patients, new_patients], ignore_index=True)
    nameable = privacy.common_values(keys, patients).index.sort_values()
    for key in nameable:
        holds = (keys == key).astype(float).where(keys.isin(nameable)).to_numpy()
        spelling = values[keys == key].iloc[0]
        yield _Aspect(f"share “{spelling}”", holds[: len(old)], holds[len(old) :], is_share=True)


def _small_share(patients: np.ndarray) -> float:
    return (privacy.SMALLEST_GROUP - 1) / (patients.max() + 1)


def _shift(aspect: _Aspect, old_patients: np.ndarray, new_patients: np.ndarray) -> dict[str, Any] | None:
    """A line of the drift table; None if either cohort has too few patients to describe."""
    old = privacy.censored(aspect.old, old_patients)
    new = privacy.censored(aspect.new, new_patients)
    if np.isnan(old).all() or np.isnan(new).all():
        return None
    average = rate if aspect.is_share else mean
    before = average(old, old_patients, ~np.isnan(old))
    after = average(new, new_patients, ~np.isnan(new))
    spread = np.sqrt((np.nanvar(old) + np.nanvar(new)) / 2)
    if spread == 0:  # each cohort has one value: a shift of 1 if they differ, else of 0
        spread = abs(after.value - before.value) or np.inf
    shift, low, high = np.array(independent_difference(after.triple, before.triple)) / spread
    old_is_exact = np.array_equal(old, aspect.old, equal_nan=True)
    new_is_exact = np.array_equal(new, aspect.new, equal_nan=True)
    # A group that was taken for nobody may be as large as a small group can be.
    hidden_share = max(
        0 if old_is_exact else _small_share(old_patients), 0 if new_is_exact else _small_share(new_patients)
    )
    both = np.concatenate([old, new])
    doubt = hidden_share * (np.nanmax(both) - np.nanmin(both)) / spread
    low, high = low - doubt, high + doubt
    return {
        "what": aspect.what,
        "before": before.value if old_is_exact else np.nan,
        "after": after.value if new_is_exact else np.nan,
        "shift": shift,
        "shift_low": low,
        "shift_high": high,
        "surely": max(low, -high, 0),
    }
