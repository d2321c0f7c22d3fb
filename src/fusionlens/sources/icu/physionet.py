"""The stays of the PhysioNet/CinC Challenge 2019 (Reyna et al., 2020), each seen through the same first hours.

Cutting a septic record at its onset, and no other, would let the model read the label off the record's length.
"""

from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from fusionlens.errors import InputError
from fusionlens.privacy import count_text
from fusionlens.progress import progress
from fusionlens.sources.flow import Flow
from fusionlens.sources.icu import psv
from fusionlens.sources.icu.stays import OLDEST, IcuSettings, Stays

BATCH = 1000

# Each feature's column, and the lowest and highest value that is believed.
MEASUREMENTS = {
    "systolic_pressure": ("SBP", 1, 399),
    "heart_rate": ("HR", 1, 299),
    "temperature": ("Temp", 10.1, 49.9),
    "urea_nitrogen": ("BUN", 0.1, 300),
    "white_cells": ("WBC", 0.01, 1000),
    "bicarbonate": ("HCO3", 0.1, 100),
    "potassium": ("Potassium", 0.1, 30),
    "bilirubin": ("Bilirubin_total", 0.01, 150),
    "mean_pressure": ("MAP", 1, 299),
    "diastolic_pressure": ("DBP", 1, 299),
    "respiratory_rate": ("Resp", 1, 99),
    "pulse_oximetry": ("O2Sat", 1, 100),
    "end_tidal_co2": ("EtCO2", 1, 150),
    "fio2": ("FiO2", 20, 100),
    "ph": ("pH", 6, 8),
    "paco2": ("PaCO2", 1, 250),
    "arterial_saturation": ("SaO2", 1, 100),
    "base_excess": ("BaseExcess", -50, 50),
    "lactate": ("Lactate", 0.01, 50),
    "creatinine": ("Creatinine", 0.01, 150),
    "chloride": ("Chloride", 1, 200),
    # One column mixes total calcium in mg/dL with what appears to be ionised calcium in mmol/L.
    "calcium": ("Calcium", 3, 30),
    "ionised_calcium": ("Calcium", 0.1, 2.99),
    "magnesium": ("Magnesium", 0.1, 20),
    "phosphate": ("Phosphate", 0.1, 30),
    "glucose": ("Glucose", 1, 3000),
    "ast": ("AST", 1, 50_000),
    "alkaline_phosphatase": ("Alkalinephos", 1, 10_000),
    "direct_bilirubin": ("Bilirubin_direct", 0.01, 150),
    "troponin": ("TroponinI", 0, 1000),
    "haematocrit": ("Hct", 1, 100),
    "haemoglobin": ("Hgb", 0.1, 50),
    "platelets": ("Platelets", 1, 10_000),
    "ptt": ("PTT", 1, 250),
    "fibrinogen": ("Fibrinogen", 1, 3000),
}
FEATURES = (*MEASUREMENTS, "age", "hours_before_icu")
_COLUMNS = (*dict.fromkeys(column for column, _, _ in MEASUREMENTS.values()), "Age", "Gender", "HospAdmTime", "ICULOS")


def read_physionet(files: list[Path], settings: IcuSettings, *, labelled: bool = True) -> Stays:
    """The stays that last through the window without turning septic in it. For new patients, every record."""
    records = iter(progress(psv.records(files), "Reading records"))
    parts = []
    while batch := list(islice(records, BATCH)):
        parts.append(_summarise(batch, settings.hours, labelled))
    if not parts:
        raise InputError(f"{files[0]} holds no .psv files. A MIMIC download must be unpacked first.")
    window = f"the first {settings.hours} hours"
    table = pd.concat(parts).sort_index()
    table = table.assign(id=table.index, patient=table.index)
    short = table["last_hour"] < settings.hours
    late = table["first_hour"] > settings.hours
    flow = Flow("ICU stays in PhysioNet 2019", table)
    if labelled:
        unreadable = table.loc[table["problem"] != "", ["id", "problem"]]
        if len(unreadable):
            count = count_text(len(unreadable)).capitalize()
            raise InputError(
                f"{count} .psv files cannot be read. The first: {unreadable['problem'].iloc[0]}", unreadable
            )
        flow.keep(~short, f"Shorter than {settings.hours} hours")
        flow.keep(~late[flow.rows.index], f"Record starts after {window}")
        flow.keep(~flow.rows["early"], f"Septic within {window}")
        table = flow.rows.drop(columns=["problem", "early"]).dropna(axis=1, how="all")
    else:
        hours = table["last_hour"].map("{:g}".format).astype("str")
        warning = "The record ends after " + hours + f" hours, but the model learned from {window} of every stay."
        table["problem"] = table["problem"].mask(short, warning).mask(late, f"The record starts after {window}.")
    notes = (
        f"The features come from {window} of each stay in PhysioNet 2019. The label is a later onset of sepsis by "
        "Sepsis-3; the challenge dates it six hours early.",
        "This source has no coma scale, PaO2, sodium, urine output or diagnoses, so its other measurements are used "
        "beside the SAPS-II features that it has.",
    )
    return Stays(table.drop(columns=["first_hour", "last_hour"]), tuple(flow.steps), notes)


def _summarise(batch: list[psv.Record], hours: int, labelled: bool) -> pd.DataFrame:
    """A row a record: its features in the first `hours`, the hours that it spans, and its `problem`, if any."""
    rows, unreadable = psv.hours_of(batch, (*_COLUMNS, "SepsisLabel") if labelled else _COLUMNS)
    hour = rows["ICULOS"]
    inside = rows[hour <= hours]
    inside = inside.assign(FiO2=inside["FiO2"].mask(inside["FiO2"] <= 1, 100 * inside["FiO2"]))  # mostly a fraction
    values = {}
    for name, (column, low, high) in MEASUREMENTS.items():
        values[name] = inside[column].where(inside[column].between(low, high))
    table = pd.DataFrame(values).groupby(level=0).agg(["min", "max"]).reindex([record.name for record in batch])
    table.columns = [".".join(parts) for parts in table.columns]
    fixed = rows[["Age", "Gender", "HospAdmTime"]].groupby(level=0).first()
    table = table.assign(
        age=fixed["Age"].mask(fixed["Age"] >= 90, OLDEST),
        sex=fixed["Gender"].map({0: "female", 1: "male"}),
        hours_before_icu=np.maximum(0 - fixed["HospAdmTime"], 0),
        first_hour=hour.groupby(level=0).min(),
        last_hour=hour.groupby(level=0).max(),
    )
    problems = dict.fromkeys(rows.index[hour.isna()], "the record has a row with no hour in `ICULOS`.")
    if labelled:
        label = rows["SepsisLabel"]
        problems |= dict.fromkeys(
            rows.index[~label.isin((0, 1))], "the record has a row with no `SepsisLabel` of 0 or 1."
        )
        early = table.index.isin(inside.index[inside["SepsisLabel"] == 1])
        table = table.assign(label=label.groupby(level=0).max(), early=early)
    problems |= unreadable
    sentences = {name: text[:1].upper() + text[1:] for name, text in problems.items()}
    return table.assign(problem=[sentences.get(name, "") for name in table.index])
