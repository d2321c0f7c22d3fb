"""A cohort at the fusion layer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fusionlens.cohort import Cohort
from fusionlens.head import Sample


@dataclass(frozen=True)
class EncodedCohort:
    z: np.ndarray  # (rows, columns)
    missing: np.ndarray  # (rows, inputs)
    table: pd.DataFrame  # the cohort's

    @classmethod
    def of(cls, z: np.ndarray, cohort: Cohort, unseen: dict[str, np.ndarray]) -> "EncodedCohort":
        """`unseen` marks, by input, the rows with a category that the model does not know. They count as absent."""
        missing = cohort.missing
        for name, rows in unseen.items():
            if rows.any():
                missing[:, list(cohort.inputs).index(name)] |= rows
                words = f"The model never saw this {name}: " + cohort.table[name].astype(str) + ". Treated as absent."
                cohort = cohort.with_problems(words.where(rows, ""))
        return cls(z, missing, cohort.table)

    def take(self, rows: np.ndarray) -> "EncodedCohort":
        """The rows at these positions."""
        return EncodedCohort(self.z[rows], self.missing[rows], self.table.iloc[rows].reset_index(drop=True))

    def sample(self, split: str | None = None, subgroups: Sequence[str] = ()) -> Sample:
        """The rows of one split, or all of them."""
        rows = np.arange(len(self.z)) if split is None else np.flatnonzero(self.table["split"] == split)
        table = self.table.iloc[rows]
        groups = {name: table[name].to_numpy() for name in subgroups if name in table}
        return Sample(
            self.z[rows],
            table["label"].to_numpy(np.int64) if "label" in table else None,
            table["patient"].to_numpy(),
            self.missing[rows],
            pd.DataFrame(groups) if groups else None,
        )
