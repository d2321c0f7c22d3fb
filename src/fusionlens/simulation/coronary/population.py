"""A large population of noisy copies of the reference patients."""

import numpy as np
import pandas as pd

from fusionlens.errors import InputError
from fusionlens.simulation.coronary.physiology import HIGH_RISK_FFR
from fusionlens.simulation.coronary.reference import MEASURES

CLASSES = ("low risk", "high risk")
_REFERENCE = "reference."  # begins the columns in which a copy carries its reference; they never reach a model


def draw_population(references: pd.DataFrame, size: int, prevalence: float, noise: float, seed: int) -> pd.DataFrame:
    """Copies whose measurements have errors of relative size `noise`. Each keeps its reference's patient and label.

    With one seed, every level of noise has the same copies and the same errors, scaled, so levels compare fairly.
    """
    rng = np.random.default_rng(seed)
    high_risk = (references["ffr"] < HIGH_RISK_FFR).to_numpy()
    positives = round(size * prevalence)
    chosen = []
    for label, count in enumerate((size - positives, positives)):
        members = np.flatnonzero(high_risk == label)
        if not len(members):
            raise InputError(
                f"None of the {len(references)} reference patients is at {CLASSES[label]}. The trial needs FFR on "
                f"both sides of {HIGH_RISK_FFR}."
            )
        if count < len(members):
            raise InputError(
                f"A population of {size:,} has no room for all the reference patients at {CLASSES[label]}. "
                "Raise `data.population`."
            )
        chosen.append(np.resize(rng.permutation(members), count))
    rows = rng.permutation(np.concatenate(chosen))
    copies = references.iloc[rows].reset_index(drop=True)

    # Log-normal with mean 1 and standard deviation `noise`: no measurement can come out negative.
    spread = np.sqrt(np.log1p(noise**2))
    measured = copies[list(MEASURES)] * rng.lognormal(-(spread**2) / 2, spread, (size, len(MEASURES)))
    measured["stenosis_diameter"] = measured["stenosis_diameter"].clip(upper=measured["artery_diameter"])
    reference_columns = copies.assign(number=rows).add_prefix(_REFERENCE)
    copy_number = copies.groupby("patient").cumcount() + 1
    return measured.join(reference_columns).assign(
        percent_stenosis=percent_stenosis(measured),
        id=copies["patient"] + " copy " + copy_number.astype("str"),
        patient=copies["patient"],
        label=high_risk[rows].astype(np.int64),
    )


def references_of(population: pd.DataFrame) -> pd.DataFrame:
    """The table that the population was drawn from."""
    carried = population.filter(regex=f"^{_REFERENCE}").rename(columns=lambda name: name.removeprefix(_REFERENCE))
    if carried.empty:
        raise InputError("The coronary trial needs each lesion's FFR, and these rows have only a label.")
    return carried.drop_duplicates("number").set_index("number").sort_index().reset_index(drop=True)


def percent_stenosis(patients: pd.DataFrame) -> pd.Series:
    """1 - D1 / D0, as a fraction."""
    return 1 - patients["stenosis_diameter"] / patients["artery_diameter"]
