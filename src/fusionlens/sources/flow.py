"""Remove rows rule by rule, keeping count for the cohort flow table."""

import numpy as np
import pandas as pd

from fusionlens.cohort import FlowStep
from fusionlens.errors import InputError


class Flow:
    def __init__(self, what: str, rows: pd.DataFrame) -> None:
        if rows.empty:
            raise InputError(f"{what}: there are none.")
        self.rows, self.steps = rows, [FlowStep(what, 0, len(rows))]

    def keep(self, kept: pd.Series | np.ndarray, rule: str) -> None:
        """`rule` says what is wrong with the other rows."""
        before, self.rows = len(self.rows), self.rows[kept]
        self.steps.append(FlowStep(rule, before - len(self.rows), len(self.rows)))
        if self.rows.empty:
            raise InputError(f"No row is left: the last {before:,} were removed by the rule {rule!r}.")
