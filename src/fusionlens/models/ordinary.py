"""The training rows that a shared model's statistics are computed on.

A patient with a rare gap or a rare 0/1 value can be solved for from statistics of other columns too: a pulse pressure
follows from two pressures, and a user's own encoder may mix a flag with anything. So such patients are left out of all
stored statistics alike. The model is still trained on them.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.inputs import Input

_LEAST_KEPT = 0.5  # of the rows


def ordinary_rows(train: pd.DataFrame, inputs: Mapping[str, Input]) -> np.ndarray | None:
    """True for each row whose patient no number and no gap puts in a small group; None if most rows are not."""
    patients = pd.factorize(train["patient"])[0]
    columns = list(_columns(train, inputs))
    kept = np.ones(len(train), bool)
    while kept.mean() >= _LEAST_KEPT:
        singled_out = np.zeros(len(train), bool)
        for values in columns:
            singled_out[kept] |= _in_small_group(values[kept], patients[kept])
        if not singled_out.any():
            return kept
        kept &= ~np.isin(patients, patients[singled_out])  # which may leave another group small
    return None


def rows_for_statistics(train: pd.DataFrame, inputs: Mapping[str, Input]) -> np.ndarray:
    """`ordinary_rows` or, where there are too few of them, all rows."""
    ordinary = ordinary_rows(train, inputs)
    return np.ones(len(train), bool) if ordinary is None else ordinary


def _columns(train: pd.DataFrame, inputs: Mapping[str, Input]) -> Iterator[np.ndarray]:
    """Each number that describes an input; for an input of no numbers and no groups, a mark of its absence.

    A category needs none: its columns depend on nothing else, and are stored without correlations.
    """
    for name, spec in inputs.items():
        numbers = spec.measurements(name, train)
        yield from numbers.to_numpy(float).T
        if numbers.columns.empty and spec.groups(name, train) is None:
            yield spec.absent(name, train).astype(float)


def _in_small_group(values: np.ndarray, patients: np.ndarray) -> np.ndarray:
    empty = np.isnan(values)
    members = ~empty & (privacy.censored(values, patients) != values)
    if empty.any() and privacy.is_small(privacy.group_size(empty, patients)):
        members |= empty
    return members
