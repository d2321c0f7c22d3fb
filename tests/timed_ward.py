"""Patients with irregular vital signs, as a table of cases and a long table."""

import numpy as np
import pandas as pd

from fusionlens.study import Study
from fusionlens.workflows.ingest import read_index

VITALS = {"kind": "series", "table": "vitals.csv", "time": "hour", "columns": ["HR", "lactate"], "window": 24}


def ward(count, seed, *, rise=0.0, lines=40):
    """The heart rate of the sick rises by `rise` a day. Lactate is noise, and sparse. Records last 30 hours."""
    rng = np.random.default_rng(seed)
    sick = rng.integers(2, size=count)
    cases = pd.DataFrame({"patient": [f"{seed}-P{number}" for number in range(count)], "label": sick})
    cases["age"] = rng.normal(60, 9, count).round()
    owners = np.repeat(np.arange(count), lines)
    hours = rng.uniform(0, 30, len(owners)).round(2)
    rate = rng.normal(80, 10, count)[owners] + rng.normal(0, 6, len(owners)) + rise * sick[owners] * (hours / 24 - 0.5)
    lactate = np.where(rng.random(len(owners)) < 0.08, rng.lognormal(0.4, 0.3, len(owners)), np.nan)
    vitals = {"patient": cases["patient"].to_numpy()[owners], "hour": hours, "HR": rate.round(), "lactate": lactate}
    return cases, pd.DataFrame(vitals).round(2)


def study_of(folder, cases, vitals, data=None, study=None, **settings):
    """Write both tables, unless `vitals` is None."""
    folder.mkdir(exist_ok=True)
    cases.to_csv(folder / "cases.csv", index=False)
    if vitals is not None:
        vitals.to_csv(folder / "vitals.csv", index=False)
    inputs = {"vitals": VITALS | settings} | (study or {}).get("inputs", {})
    whole = {"name": "ward", "source": folder, "data": {"kind": "table"} | (data or {})}
    return Study(**whole | (study or {}) | {"inputs": inputs})


def rows_of(folder, cases, vitals, data=None, *, labelled=True, **settings):
    return read_index(study_of(folder, cases, vitals, data, **settings), folder, labelled=labelled)
