"""The simulated ICU stays as the hourly .psv files of PhysioNet 2019. Some are short, and some turn septic early."""

from pathlib import Path
from typing import Any

import numpy as np

from fusionlens.simulation.icu import simulate_stays
from fusionlens.sources.icu.physionet import MEASUREMENTS

HEADER = (
    "HR|O2Sat|Temp|SBP|MAP|DBP|Resp|EtCO2|BaseExcess|HCO3|FiO2|pH|PaCO2|SaO2|AST|BUN|Alkalinephos|Calcium|Chloride|"
    "Creatinine|Bilirubin_direct|Glucose|Lactate|Magnesium|Phosphate|Potassium|Bilirubin_total|TroponinI|Hct|Hgb|PTT|"
    "WBC|Fibrinogen|Platelets|Age|Gender|Unit1|Unit2|HospAdmTime|ICULOS|SepsisLabel"
)
_POSITIONS = {column: position for position, column in enumerate(HEADER.split("|"))}


def write(folder: Path, patients: int, seed: int) -> None:
    """Write a record for each patient under `training_setB/`."""
    rng = np.random.default_rng(seed)
    records = folder / "training_setB"
    records.mkdir()
    for number, stay in enumerate(simulate_stays(patients, seed).to_dict("records")):
        lines = ["|".join(f"{value:g}" for value in row).replace("nan", "NaN") for row in _hourly_rows(stay, rng)]
        (records / f"p{100_001 + number}.psv").write_text("\n".join([HEADER, *lines, ""]), encoding="utf-8")


def _hourly_rows(stay: dict[str, Any], rng: np.random.Generator) -> np.ndarray:
    """One stay's record (hours, columns), with each measurement's extremes at two hours of the first day."""
    length = int(rng.integers(12, 72))
    rows = np.full((length, len(_POSITIONS)), np.nan)
    for name, (column, _, _) in MEASUREMENTS.items():
        if f"{name}.min" in stay:
            measured_hours = rng.choice(min(length, 24), 2, replace=False)
            rows[measured_hours, _POSITIONS[column]] = [stay[f"{name}.min"], stay[f"{name}.max"]]
    hours = np.arange(1, length + 1)
    rows[0, _POSITIONS["FiO2"]] = rng.choice([np.nan, 0.4, 0.5, 4000], p=[0.5, 0.3, 0.18, 0.02])
    rows[:, _POSITIONS["Age"]] = stay["age"]
    rows[:, _POSITIONS["Gender"]] = stay["sex"] == "male"
    rows[:, _POSITIONS["HospAdmTime"]] = -round(rng.exponential(20), 2)
    rows[:, _POSITIONS["ICULOS"]] = hours
    rows[:, _POSITIONS["SepsisLabel"]] = np.where(hours > length - 10, stay["label"], 0)
    return rows
