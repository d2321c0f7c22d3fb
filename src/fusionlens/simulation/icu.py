"""Simulated first days in intensive care, in which five known features drive sepsis.

All measurements worsen with a hidden severity, so the other twelve features go with the label without causing it.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

from fusionlens.sources.icu import saps

BLOCK = 1000  # stays are drawn in blocks, so that asking for more leaves the earlier ones as they are

# The change in the log-odds of sepsis for one standard deviation of each driver.
DRIVERS = {
    "heart_rate": 0.9,
    "temperature": 0.8,
    "white_cells": 0.7,
    "systolic_pressure": -0.6,
    "urea_nitrogen": 0.5,
}
TRUTH = {name: abs(weight) / sum(map(abs, DRIVERS.values())) for name, weight in DRIVERS.items()}
NOTE = "The stays are simulated. Sepsis depends on heart rate, temperature, white cells, systolic pressure and urea."

# Median; spread between patients and within the day, on a log scale; correlation with severity; share absent; decimals.
_RANGED = {
    "systolic_pressure": (118, 0.14, 0.18, -0.4, 0.005, 0),
    "heart_rate": (86, 0.17, 0.17, 0.4, 0.005, 0),
    "temperature": (36.9, 0.016, 0.014, 0.2, 0.02, 1),
    "urea_nitrogen": (21, 0.6, 0.1, 0.4, 0.02, 0),
    "white_cells": (11, 0.45, 0.13, 0.3, 0.02, 1),
    "bicarbonate": (23.5, 0.17, 0.05, -0.4, 0.03, 0),
    "sodium": (138.5, 0.03, 0.01, 0, 0.02, 0),
    "potassium": (4.2, 0.13, 0.07, 0.2, 0.02, 1),
    "bilirubin": (0.8, 0.8, 0.06, 0.3, 0.55, 1),
}


def simulate_stays(count: int, seed: int = 0) -> pd.DataFrame:
    """A row a stay, with the columns that MIMIC gives, in its units."""
    blocks = [_block(np.random.default_rng([seed, number])) for number in range(-(-count // BLOCK))]
    table = pd.concat(blocks, ignore_index=True).iloc[:count]
    ids = [f"simulated-{number:06}" for number in range(1, count + 1)]
    return table.assign(id=ids, patient=ids, saps_ii=saps.saps_ii(table))


def _block(rng: np.random.Generator) -> pd.DataFrame:
    severity = rng.normal(size=BLOCK)

    def level(correlation: float) -> np.ndarray:
        return correlation * severity + np.sqrt(1 - correlation**2) * rng.normal(size=BLOCK)

    def with_gaps(values: np.ndarray, share: float) -> np.ndarray:
        return np.where(rng.random(BLOCK) < share, np.nan, values)

    columns, log_odds = {}, np.full(BLOCK, -2.6)
    for name, (median, between, within, correlation, absent, decimals) in _RANGED.items():
        standard = level(correlation)
        log_odds += DRIVERS.get(name, 0) * standard
        centre = with_gaps(median * np.exp(between * standard), absent)
        for end, sign in (("min", -1), ("max", 1)):
            values = centre * np.exp(sign * within * rng.uniform(0.5, 1.5, BLOCK))
            columns[f"{name}.{end}"] = values.round(decimals).clip(10.0**-decimals)
    coma, oxygenation, ventilated = 15.5 - np.exp(0.9 * level(0.4) + 0.3), 240 * np.exp(0.4 * level(-0.4)), level(0.4)
    chronic = {"aids": 0.01, "haematologic_malignancy": 0.03, "metastatic_cancer": 0.06}
    return pd.DataFrame(
        {
            **columns,
            "glasgow_coma_scale": with_gaps(coma.round().clip(3, 15), 0.01),
            "pao2_fio2": np.where(ventilated > 0.3, oxygenation.round().clip(40, 700), np.nan),
            "urine_output": with_gaps((1600 * np.exp(0.6 * level(-0.4))).round(-1), 0.03),
            "age": (63 + 16 * level(0.15)).round().clip(18, 89),
            **{name: np.where(rng.random(BLOCK) < share, "yes", "no") for name, share in chronic.items()},
            "admission_type": rng.choice([saps.MEDICAL, saps.SCHEDULED, saps.UNSCHEDULED], BLOCK, p=[0.67, 0.14, 0.19]),
            "sex": rng.choice(["female", "male"], BLOCK, p=[0.44, 0.56]),
            "label": (rng.random(BLOCK) < expit(log_odds)).astype(int),
        }
    )
