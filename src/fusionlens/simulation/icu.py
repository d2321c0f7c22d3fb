"""Simulated first days in intensive care, in which five known features drive sepsis.

All measurements worsen with a hidden severity, so the other twelve features go with the label without causing it.
"""

from math import ceil
from typing import NamedTuple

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


class _Measurement(NamedTuple):
    """Something whose lowest and highest value in the day are recorded. Spreads are on a log scale."""

    median: float
    between_patients: float
    within_day: float
    correlation: float  # with severity
    absent_share: float
    decimals: int


_MEASUREMENTS = {
    "systolic_pressure": _Measurement(118, 0.14, 0.18, -0.4, 0.005, 0),
    "heart_rate": _Measurement(86, 0.17, 0.17, 0.4, 0.005, 0),
    "temperature": _Measurement(36.9, 0.016, 0.014, 0.2, 0.02, 1),
    "urea_nitrogen": _Measurement(21, 0.6, 0.1, 0.4, 0.02, 0),
    "white_cells": _Measurement(11, 0.45, 0.13, 0.3, 0.02, 1),
    "bicarbonate": _Measurement(23.5, 0.17, 0.05, -0.4, 0.03, 0),
    "sodium": _Measurement(138.5, 0.03, 0.01, 0, 0.02, 0),
    "potassium": _Measurement(4.2, 0.13, 0.07, 0.2, 0.02, 1),
    "bilirubin": _Measurement(0.8, 0.8, 0.06, 0.3, 0.55, 1),
}
_CHRONIC_DISEASES = {"aids": 0.01, "haematologic_malignancy": 0.03, "metastatic_cancer": 0.06}  # shares of stays


def simulate_stays(count: int, seed: int = 0) -> pd.DataFrame:
    """A row a stay, with the columns that MIMIC gives, in its units."""
    blocks = [_block(np.random.default_rng([seed, number])) for number in range(ceil(count / BLOCK))]
    table = pd.concat(blocks, ignore_index=True).iloc[:count]
    ids = [f"simulated-{number:06}" for number in range(1, count + 1)]
    return table.assign(id=ids, patient=ids, saps_ii=saps.saps_ii(table))


def _block(rng: np.random.Generator) -> pd.DataFrame:
    severity = rng.normal(size=BLOCK)

    def level(correlation: float) -> np.ndarray:
        """A standard normal value for each stay, with this correlation with its severity."""
        return correlation * severity + np.sqrt(1 - correlation**2) * rng.normal(size=BLOCK)

    def with_gaps(values: np.ndarray, share: float) -> np.ndarray:
        return np.where(rng.random(BLOCK) < share, np.nan, values)

    columns = {}
    log_odds = np.full(BLOCK, -2.6)
    for name, measurement in _MEASUREMENTS.items():
        standard = level(measurement.correlation)
        log_odds += DRIVERS.get(name, 0) * standard
        centre = measurement.median * np.exp(measurement.between_patients * standard)
        centre = with_gaps(centre, measurement.absent_share)
        for end, sign in (("min", -1), ("max", 1)):
            values = centre * np.exp(sign * measurement.within_day * rng.uniform(0.5, 1.5, BLOCK))
            columns[f"{name}.{end}"] = values.round(measurement.decimals).clip(10.0**-measurement.decimals)

    coma_scale = 15.5 - np.exp(0.9 * level(0.4) + 0.3)
    oxygenation = 240 * np.exp(0.4 * level(-0.4))
    is_ventilated = level(0.4) > 0.3
    columns["glasgow_coma_scale"] = with_gaps(coma_scale.round().clip(3, 15), 0.01)
    columns["pao2_fio2"] = np.where(is_ventilated, oxygenation.round().clip(40, 700), np.nan)
    columns["urine_output"] = with_gaps((1600 * np.exp(0.6 * level(-0.4))).round(-1), 0.03)
    columns["age"] = (63 + 16 * level(0.15)).round().clip(18, 89)
    for name, share in _CHRONIC_DISEASES.items():
        columns[name] = np.where(rng.random(BLOCK) < share, "yes", "no")
    columns["admission_type"] = rng.choice(
        [saps.MEDICAL, saps.SCHEDULED, saps.UNSCHEDULED], BLOCK, p=[0.67, 0.14, 0.19]
    )
    columns["sex"] = rng.choice(["female", "male"], BLOCK, p=[0.44, 0.56])
    columns["label"] = (rng.random(BLOCK) < expit(log_odds)).astype(int)
    return pd.DataFrame(columns)
