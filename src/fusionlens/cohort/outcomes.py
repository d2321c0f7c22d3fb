"""How a cohort's table holds several outcomes.

Each has a column of 0, 1 or NaN. The column `label` then holds each row's stratum, by which splits and folds are dealt:
0 for a row with no outcome, and else the place of its rarest one among all, from the commonest up.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd


def label_column(outcome: str) -> str:
    """The column of one outcome's labels."""
    return f"(label) {outcome}"


def strata(labels: pd.DataFrame) -> pd.Series:
    """Each row's stratum, from a column for each outcome; NaN for a row without any label.

    >>> strata(pd.DataFrame({"rare": [0, 0, 1, np.nan], "common": [0, 1, 1, np.nan]})).tolist()
    [0.0, 1.0, 2.0, nan]
    """
    rarity = labels.sum().rank(method="first", ascending=False)
    return (labels * rarity).max(axis=1)


def stratum_names(outcomes: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
    """What stands for the classes of a cohort with these outcomes."""
    return tuple(f"stratum {place}" for place in range(len(outcomes) + 1))


def labelled_rows(table: pd.DataFrame, outcome: str) -> np.ndarray:
    """The positions of the rows that have a label for `outcome`; of all rows, if they are new patients."""
    column = label_column(outcome)
    return np.flatnonzero(table[column].notna()) if column in table else np.arange(len(table))


def with_one_label(table: pd.DataFrame, outcome: str, outcomes: Iterable[str]) -> pd.DataFrame:
    """Rows that all have a label for `outcome`, with that as their `label`, and without those of the `outcomes`."""
    if label_column(outcome) not in table:
        return table
    labels = table[label_column(outcome)].astype(int)
    return table.drop(columns=list(map(label_column, outcomes))).assign(label=labels)
