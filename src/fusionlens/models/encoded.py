"""A cohort at the fusion layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fusionlens.cohort import Cohort
from fusionlens.head import Sample
from fusionlens.inputs import cell_inputs


@dataclass(frozen=True)
class EncodedCohort:
    """Patient data: each row's fusion features, beside the cohort's table."""

    z: np.ndarray  # (rows, columns)
    missing: np.ndarray  # (rows, inputs)
    table: pd.DataFrame

    @classmethod
    def of(cls, z: np.ndarray, cohort: Cohort, preprocessing: Mapping[str, Any]) -> "EncodedCohort":
        """A value that `preprocessing` does not know counts as absent, and goes into its row's `problem`."""
        missing = cohort.missing
        for name, spec in cell_inputs(cohort.inputs).items():
            reasons = spec.unknown(name, cohort.table, preprocessing[name])
            unknown = (reasons != "").to_numpy()
            if unknown.any():
                missing[:, list(cohort.inputs).index(name)] |= unknown
                cohort = cohort.with_problems(reasons)
        return cls(z, missing, cohort.table)

    def take(self, rows: np.ndarray) -> "EncodedCohort":
        """The rows at these positions."""
        return EncodedCohort(self.z[rows], self.missing[rows], self.table.iloc[rows].reset_index(drop=True))

    def sample(self, split: str | None = None, subgroups: Sequence[str] = ()) -> Sample:
        """The rows of one split, or all of them, in the form that the questions take."""
        rows = np.arange(len(self.z)) if split is None else np.flatnonzero(self.table["split"] == split)
        table = self.table.iloc[rows]
        groups = {name: table[name].to_numpy() for name in subgroups if name in table}
        return Sample(
            z=self.z[rows],
            y=table["label"].to_numpy(np.int64) if "label" in table else None,
            patients=table["patient"].to_numpy(),
            missing=self.missing[rows],
            groups=pd.DataFrame(groups) if groups else None,
        )
