"""The conditions from which the search for failing groups builds its groups, each in a clinician's words."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.fairness.levels import MOST_GROUPS, as_text, group_levels, is_measurement, patient_counts, rounded
from fusionlens.fairness.traits import Traits

TAILS = (0.05, 0.1, 0.2, 1 / 3, 0.5)  # the shares of rows that a measurement's ranges hold


@dataclass(frozen=True)
class Condition:
    """Patient data: the rows of which something is true.

    Attributes:
        text: ends a sentence "where ...", such as "age is 80 or more".
        members: a mask of rows.
        is_named: whether it is one of the named subgroups, which have a chapter of their own.
    """

    column: str
    text: str
    members: np.ndarray
    is_named: bool = False


def conditions(traits: Traits, patients: np.ndarray) -> Iterator[Condition]:
    """Each column's ranges or values, and each gap. None names the value of a small group."""
    gaps = traits.gaps
    for column, values in traits.columns.items():
        if is_measurement(values):
            yield from _ranges(column, values.to_numpy(float, na_value=np.nan))
        else:
            named = group_levels(values, patients).names if column in traits.groups else ()
            yield from _values(column, values, patients, named)
        if column not in gaps and values.hasnans:
            gaps[column] = values.isna()
    for column, lacking in gaps.items():
        if privacy.may_count(lacking, patients):
            yield Condition(column, f"{column} is not recorded", lacking.to_numpy(), column in traits.groups)
            yield Condition(column, f"{column} is recorded", ~lacking.to_numpy(), column in traits.groups)


def _ranges(column: str, numbers: np.ndarray) -> Iterator[Condition]:
    lower, upper = np.quantile(numbers[np.isfinite(numbers)], [TAILS, 1 - np.array(TAILS)])
    for edge in dict.fromkeys(map(rounded, lower)):
        yield Condition(column, f"{column} is {edge:g} or less", numbers <= edge)
    for edge in dict.fromkeys(map(rounded, upper)):
        yield Condition(column, f"{column} is over {edge:g}", numbers > edge)


def _values(column: str, values: pd.Series, patients: np.ndarray, named: tuple[str, ...]) -> Iterator[Condition]:
    codes, uniques = pd.factorize(values)
    sizes = patient_counts(codes + 1, patients, len(uniques) + 1)[1:]
    for code in np.argsort(-sizes, kind="stable")[:MOST_GROUPS]:
        if sizes[code] >= privacy.SMALLEST_GROUP:
            name = as_text(uniques[code])
            is_named = name in named or f"{name} and a few others" in named
            yield Condition(column, f"{column} is {name}", codes == code, is_named)
