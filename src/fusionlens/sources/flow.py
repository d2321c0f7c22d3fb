"""Remove rows rule by rule, keeping count for the cohort flow table."""

import numpy as np
import pandas as pd

from fusionlens.cohort import FlowStep
from fusionlens.errors import InputError


class Flow:
    """The `rows` that are left, and the `steps` that led there. `what` names the rows that were read."""

    def __init__(self, what: str, rows: pd.DataFrame) -> None:
        if rows.empty:
            raise InputError(f"{what}: there are none.")
        self.rows = rows
        self.steps = [FlowStep(what, 0, len(rows))]

    def keep(self, kept: pd.Series | np.ndarray, rule: str) -> None:
        """`rule` says what is wrong with the other rows."""
        removed = self.rows[~kept]
        self.rows = self.rows[kept]
        owners = removed.filter(["patient", "subject_id"])
        patients = owners.iloc[:, 0].nunique() if len(owners.columns) else None
        self.steps.append(FlowStep(rule, len(removed), len(self.rows), patients))
        if self.rows.empty:
            raise InputError(f"No row is left: the last were removed by the rule {rule!r}.")
