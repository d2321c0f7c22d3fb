"""The 17 features of SAPS II, and the score itself (Le Gall, Lemeshow and Saulnier, 1993)."""

import numpy as np
import pandas as pd

FEATURES = (
    "glasgow_coma_scale", "systolic_pressure", "heart_rate", "temperature", "pao2_fio2", "urine_output",
    "urea_nitrogen", "white_cells", "bicarbonate", "sodium", "potassium", "bilirubin",
    "age", "aids", "haematologic_malignancy", "metastatic_cancer", "admission_type",
)  # fmt: skip
MEDICAL, SCHEDULED, UNSCHEDULED = "medical", "scheduled surgical", "unscheduled surgical"

# The values at which the points change, and the points below, between and from those values.
_BANDS = {
    "glasgow_coma_scale": ((6, 9, 11, 14), (26, 13, 7, 5, 0)),
    "systolic_pressure": ((70, 100, 200), (13, 5, 0, 2)),
    "heart_rate": ((40, 70, 120, 160), (11, 2, 0, 4, 7)),
    "temperature": ((39,), (0, 3)),
    "pao2_fio2": ((100, 200), (11, 9, 6)),
    "urine_output": ((500, 1000), (11, 4, 0)),
    "urea_nitrogen": ((28, 84), (0, 6, 10)),
    "white_cells": ((1, 20), (12, 0, 3)),
    "bicarbonate": ((15, 20), (6, 3, 0)),
    "sodium": ((125, 145), (5, 0, 1)),
    "potassium": ((3, 5), (3, 0, 3)),
    "bilirubin": ((4, 6), (0, 4, 9)),
    "age": ((40, 60, 70, 75, 80), (0, 7, 12, 15, 16, 18)),
}
_CHRONIC = {"aids": 17, "haematologic_malignancy": 10, "metastatic_cancer": 9}


def saps_ii(table: pd.DataFrame) -> pd.Series:
    """Each feature counts with its worst value, the one with the most points. An absent one counts as normal."""
    total = table["admission_type"].map({MEDICAL: 6, UNSCHEDULED: 8}).astype(float).fillna(0)
    for name, (edges, points) in _BANDS.items():
        values = table.filter(regex=rf"^{name}(\.|$)").to_numpy(float)
        earned = np.take(points, np.digitize(values, edges))
        total += np.where(np.isnan(values), 0, earned).max(axis=1)
    chronic = [np.where(table[name] == "yes", points, 0) for name, points in _CHRONIC.items()]
    return total + np.max(chronic, axis=0)
