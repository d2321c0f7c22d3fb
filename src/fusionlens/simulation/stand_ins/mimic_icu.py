"""The simulated ICU stays as the tables of MIMIC-IV, with the awkward rows of the real ones."""

from pathlib import Path

import numpy as np
import pandas as pd

from fusionlens.simulation.icu import simulate_stays
from fusionlens.sources.icu import saps

_CHART = {"systolic_pressure": 220179, "heart_rate": 220045}
_LAB = {
    "urea_nitrogen": 51006, "white_cells": 51301, "bicarbonate": 50882, "sodium": 50983, "potassium": 50971,
    "bilirubin": 50885,
}  # fmt: skip
# ICD-9, then ICD-10.
_CODES = {
    "aids": ("042", "B20"),
    "haematologic_malignancy": ("20500", "C9200"),
    "metastatic_cancer": ("1977", "C787"),
    "label": ("99592", "R6521"),
    "everyone": ("4019", "I10"),
}


def write(folder: Path, patients: int, seed: int) -> None:
    """Write the tables under `icu/` and `hosp/`. Every seventh patient has a second stay, which must not count."""
    rng = np.random.default_rng(seed)
    number = np.arange(patients)
    stays = simulate_stays(patients, seed).assign(
        subject_id=10_000_000 + number,
        hadm_id=20_000_000 + number,
        stay_id=30_000_000 + number,
        intime=pd.Timestamp("2130-01-01") + pd.to_timedelta(rng.integers(10**7, size=patients), "min"),
        icd_version=rng.choice([9, 10], patients),
        race=rng.choice(["WHITE", "BLACK/AFRICAN AMERICAN", "ASIAN - CHINESE", "UNKNOWN"], patients),
    )
    ids = stays[["subject_id", "hadm_id"]]
    medical = stays["admission_type"] == saps.MEDICAL
    first_stays = stays[["subject_id", "hadm_id", "stay_id", "intime"]]
    second_stays = first_stays[::7].assign(
        stay_id=first_stays["stay_id"] + 1_000_000, intime=first_stays["intime"] + pd.Timedelta(days=9)
    )
    tables = {
        "icu/icustays": pd.concat([second_stays, first_stays]),
        "hosp/patients": stays[["subject_id"]].assign(
            gender=stays["sex"].str[0].str.upper(),
            anchor_age=stays["age"].astype(int) - 2,
            anchor_year=stays["intime"].dt.year - 2,
        ),
        "hosp/admissions": ids.assign(
            admission_type=np.where(stays["admission_type"] == saps.SCHEDULED, "ELECTIVE", "EW EMER."),
            race=stays["race"],
        ),
        "hosp/services": ids.assign(transfertime=stays["intime"], curr_service=np.where(medical, "MED", "CSURG")),
        "hosp/diagnoses_icd": _diagnoses(stays),
        "hosp/procedures_icd": ids.assign(icd_code="9671", icd_version=9)[
            stays["pao2_fio2"].notna() & (stays["icd_version"] == 9)
        ],
        "icu/chartevents": _chart(stays),
        "hosp/labevents": _labs(stays),
        "icu/outputevents": _outputs(stays),
    }
    for name, table in tables.items():
        file = folder / f"{name}.csv.gz"
        file.parent.mkdir(exist_ok=True)
        table.to_csv(file, index=False, compression={"method": "gzip", "compresslevel": 1, "mtime": 0})


def _events(stays: pd.DataFrame, item: int, hour: float, values: pd.Series, text: str | None = None) -> pd.DataFrame:
    """An event of `item` for each stay that has one of `values`, `hour` hours after admission."""
    rows = stays[["subject_id", "hadm_id", "stay_id"]].assign(
        charttime=stays["intime"] + pd.Timedelta(hours=hour), itemid=item, value=text or values, valuenum=values
    )
    return rows[values.notna()]


def _outputs(stays: pd.DataFrame) -> pd.DataFrame:
    """Urine in two halves. The second comes out with 200 mL of bladder irrigant, which must be subtracted."""
    half = stays["urine_output"] / 2
    irrigant = _where_known(half, 200)
    events = [
        _events(stays, 226559, 6, half),
        _events(stays, 227488, 9, irrigant),
        _events(stays, 227489, 20, half + irrigant),
    ]
    return pd.concat(events).drop(columns="valuenum")


def _where_known(values: pd.Series, constant: float) -> pd.Series:
    """`constant` for the stays that have one of `values`, and NaN for the others."""
    return values.mask(values.notna(), constant)


def _chart(stays: pd.DataFrame) -> pd.DataFrame:
    ones = pd.Series(1, stays.index)
    ventilated = _where_known(stays["pao2_fio2"], 1)
    points_lost = 15 - stays["glasgow_coma_scale"]
    return pd.concat(
        [
            *(_events(stays, item, 2, stays[f"{name}.min"]) for name, item in _CHART.items()),
            *(_events(stays, item, 14, stays[f"{name}.max"]) for name, item in _CHART.items()),
            # Celsius, then Fahrenheit
            _events(stays, 223762, 3, stays["temperature.min"]),
            _events(stays, 223761, 15, (stays["temperature.max"] * 1.8 + 32).round(2)),
            # The coma scale's verbal, eye and motor parts
            _events(stays, 223900, 4, 5 - points_lost.clip(0, 4)),
            _events(stays, 220739, 4, 4 - (points_lost - 4).clip(0, 3)),
            _events(stays, 223901, 4, 6 - (points_lost - 7).clip(0, 5)),
            _events(stays, 220339, 8, 5 * ventilated),  # PEEP
            _events(stays, 223835, 8, ventilated * np.where(stays.index % 2, 50, 0.5)),  # FiO2, in either unit
            # None of these may count.
            _events(stays, 223900, 12, ventilated, "No Response-ETT"),
            _events(stays, 220045, 5, 10_000_000 * ones)[::20],
            _events(stays, 223762, 6, 98.6 * ones)[::10],
            _events(stays, 220045, 30, 190 * ones),
            _events(stays, 220048, 1, ones, "ST (Sinus Tachycardia), regular")[-1:],
        ]
    )


def _labs(stays: pd.DataFrame) -> pd.DataFrame:
    rows = pd.concat(
        [
            *(_events(stays, item, 1, stays[f"{name}.min"], "___") for name, item in _LAB.items()),
            *(_events(stays, item, 18, stays[f"{name}.max"]) for name, item in _LAB.items()),
            # An arterial gas, then a venous one that must not count
            _events(stays, 50821, 9, stays["pao2_fio2"] / 2),
            _events(stays, 52033, 9, stays["pao2_fio2"], "ART.").assign(valuenum=np.nan),
            _events(stays, 50821, 10, _where_known(stays["pao2_fio2"], 15)),
            _events(stays, 52033, 10, stays["pao2_fio2"], "VEN.").assign(valuenum=np.nan),
        ]
    )
    return rows.assign(specimen_id=rows.groupby(["stay_id", "charttime"]).ngroup()).drop(columns="stay_id")


def _diagnoses(stays: pd.DataFrame) -> pd.DataFrame:
    rows = stays[["subject_id", "hadm_id", "icd_version"]]
    marked = stays.assign(everyone="yes")
    return pd.concat(
        rows.assign(icd_code=np.where(rows["icd_version"] == 9, *codes))[marked[name].isin(("yes", 1))]
        for name, codes in _CODES.items()
    )
