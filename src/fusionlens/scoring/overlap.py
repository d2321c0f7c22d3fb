"""Which of another cohort's rows are of patients whom a model or its curves were fitted on."""

import numpy as np
import pandas as pd

from fusionlens.models import EncodedCohort
from fusionlens.spelling import patient_key


def has_known_id(table: pd.DataFrame, reference: EncodedCohort) -> np.ndarray:
    """True for each row of `table` whose patient has the id of one of the training or validation patients."""
    fitted_on = reference.table.loc[reference.table["split"] != "test", "patient"].unique()
    return table["patient"].map(patient_key).isin([patient_key(patient) for patient in fitted_on]).to_numpy()


def seen_before(cohort: EncodedCohort, reference: EncodedCohort) -> np.ndarray:
    """True for each row of a patient who is among the training or validation patients.

    Sites reuse ids such as 1, 2 and 3, so a patient counts only if one of their rows has the same features too.
    """
    # Among a patient's old rows, the one that could be the same is the nearest along any one direction.
    direction = np.random.default_rng(0).normal(size=cohort.z.shape[1])

    def along_direction(rows: EncodedCohort, name: str) -> pd.DataFrame:
        marks = pd.DataFrame({"patient": rows.table["patient"].map(patient_key).to_numpy(), "mark": rows.z @ direction})
        return marks.reset_index(names=name).sort_values("mark")

    new = along_direction(cohort, "new")
    old = along_direction(reference, "old")
    old = old[reference.table["split"].to_numpy()[old["old"]] != "test"]
    pairs = pd.merge_asof(new, old, on="mark", by="patient", direction="nearest").dropna()
    same = np.isclose(cohort.z[pairs["new"]], reference.z[pairs["old"].astype(int)], 1e-3, 1e-3).all(1)
    return cohort.table["patient"].map(patient_key).isin(pairs.loc[same, "patient"]).to_numpy()
