"""The simulated ICU stays as the hourly .psv files of PhysioNet 2019. Some are short, and some turn septic early."""

from pathlib import Path

import numpy as np

from fusionlens.simulation.icu import simulate_stays
from fusionlens.sources.icu.physionet import MEASUREMENTS

HEADER = (
    "HR|O2Sat|Temp|SBP|MAP|DBP|Resp|EtCO2|BaseExcess|HCO3|FiO2|pH|PaCO2|SaO2|AST|BUN|Alkalinephos|Calcium|Chloride|"
    "Creatinine|Bilirubin_direct|Glucose|Lactate|Magnesium|Phosphate|Potassium|Bilirubin_total|TroponinI|Hct|Hgb|PTT|"
    "WBC|Fibrinogen|Platelets|Age|Gender|Unit1|Unit2|HospAdmTime|ICULOS|SepsisLabel"
)


def write(folder: Path, patients: int, seed: int) -> None:
    rng, place = np.random.default_rng(seed), HEADER.split("|").index
    (records := folder / "training_setB").mkdir()
    for number, stay in enumerate(simulate_stays(patients, seed).to_dict("records")):
        length = int(rng.integers(12, 72))
        rows = np.full((length, HEADER.count("|") + 1), np.nan)
        for name, (column, _, _) in MEASUREMENTS.items():
            if f"{name}.min" in stay:
                rows[rng.choice(min(length, 24), 2, replace=False), place(column)] = (
                    stay[f"{name}.min"],
                    stay[f"{name}.max"],
                )
        hours = np.arange(1, length + 1)
        rows[0, place("FiO2")] = rng.choice([np.nan, 0.4, 0.5, 4000], p=[0.5, 0.3, 0.18, 0.02])
        rows[:, place("Age")], rows[:, place("Gender")] = stay["age"], stay["sex"] == "male"
        rows[:, place("HospAdmTime")], rows[:, place("ICULOS")] = -round(rng.exponential(20), 2), hours
        rows[:, place("SepsisLabel")] = stay["label"] * (hours > length - 10)
        lines = ("|".join(f"{value:g}" for value in row).replace("nan", "NaN") for row in rows)
        (records / f"p{100_001 + number}.psv").write_text("\n".join([HEADER, *lines, ""]), encoding="utf-8")
