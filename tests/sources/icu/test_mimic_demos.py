"""The open demos, against values worked out row by row with nothing of the product's."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from fusionlens.sources.icu.mimic import read_mimic
from fusionlens.sources.icu.stays import IcuSettings

HOUR = timedelta(hours=1)
URINE = [40055, 40056, 40057, 40069, 40085, 40086, 40094, 40096, 40405, 40428, 40473, 40651, 40715, 43175]
URINE += [226557, 226558, 226559, 226560, 226561, 226563, 226564, 226565, 226567, 226584, 227488, 227489]


@pytest.fixture(scope="module", params=["mimic_iii_demo", "mimic_iv_demo"])
def demo(real_data, request):
    folder = real_data / request.param
    files = {file.name.lower().removesuffix(".csv.gz"): file for file in folder.rglob("*.csv.gz")}

    def table(name):
        rows = pd.read_csv(files[name], low_memory=False).rename(columns={"icustay_id": "stay_id"})
        return rows.assign(**{time: pd.to_datetime(rows[time]) for time in ("intime", "charttime") if time in rows})

    return folder, table, "iii" in request.param


def coma(chart, start):
    parts = {184: 0, 220739: 0, 723: 1, 223900: 1, 454: 2, 223901: 2}
    totals, before, then = [], {}, None
    for time, rows in chart[chart.itemid.isin(parts) & chart.valuenum.notna()].groupby("charttime"):
        now = {parts[r.itemid]: 0 if "ET" in str(r.value) else r.valuenum for r in rows.itertuples()}
        carried = before if then and time - then <= 6 * HOUR and before.get(1) != 0 else {}
        if time >= start:
            totals.append(15 if now.get(1) == 0 else sum(({0: 4, 1: 5, 2: 6} | carried | now).values()))
        before, then = now, time
    return min(totals, default=np.nan)


def lowest_ratio(chart, labs):
    """With no regard to ventilation."""
    ratios = []
    fio2 = chart[chart.itemid.isin([190, 3420, 3422, 223835])].sort_values(["charttime", "valuenum"])
    for _, rows in labs.groupby("specimen_id" if "specimen_id" in labs else "charttime"):
        time, values = rows.charttime.iloc[0], dict(zip(rows.itemid, rows.valuenum, strict=True))
        if 50821 in values and rows.value.isin(["ART", "ART."]).any():
            given = [*fio2.valuenum[fio2.charttime.between(time - 4 * HOUR, time)], values.get(50816, 0)]
            given = [v if v <= 1 else v / 100 for v in given if 0.2 <= v <= 1 or 20 <= v <= 100]
            ratios += [values[50821] / v for v in given[-1:]]
    return ratios


def test_every_stays_measurements(demo):
    folder, table, third = demo
    found = read_mimic(folder, IcuSettings(), labelled=False).table.set_index("id")
    charts, labs, outputs = table("chartevents"), table("labevents"), table("outputevents")
    charts = charts[charts["error"] != 1] if third else charts
    charts, ratios = dict(list(charts.groupby("stay_id"))), []
    for stay in table("icustays").itertuples():
        start, end, row = stay.intime, stay.intime + 24 * HOUR, found.loc[str(stay.stay_id)]
        chart = charts.get(stay.stay_id, next(iter(charts.values()))[:0]).loc[lambda c, end=end: c.charttime <= end]
        day = chart[chart.charttime >= start]
        lab = labs[(labs.subject_id == stay.subject_id) & labs.charttime.between(start - 6 * third * HOUR, end)]

        def values(rows, items, low, high):
            return [v for v in rows.valuenum[rows.itemid.isin(items)] if low < v < high]

        fahrenheit = values(day, [678, 223761], 70, 120)
        expected = {
            "heart_rate": values(day, [211, 220045], 0, 300),
            "systolic_pressure": values(day, [51, 442, 455, 6701, 220050, 220179] + [225309] * (not third), 0, 400),
            "temperature": values(day, [676, 223762], 10, 50) + [(f - 32) * 5 / 9 for f in fahrenheit],
            "urea_nitrogen": values(lab, [51006], 0, 301),
            "white_cells": values(lab, [51300, 51301], 0, 1001),
            "bicarbonate": values(lab, [50882], 0, 10_001),
            "sodium": values(lab, [50983] + [50824] * third, 0, 201),
            "potassium": values(lab, [50971] + [50822] * third, 0, 31),
            "bilirubin": values(lab, [50885], 0, 151),
        }
        for name, some in expected.items():
            ends = [min(some, default=np.nan), max(some, default=np.nan)]
            np.testing.assert_allclose([row[f"{name}.min"], row[f"{name}.max"]], ends, err_msg=name)
        np.testing.assert_allclose(row["glasgow_coma_scale"], coma(chart, start))
        urine = outputs[(outputs.stay_id == stay.stay_id) & outputs.itemid.isin(URINE)]
        urine = urine[urine.charttime.between(start, end)]
        total = (urine.value * np.where(urine.itemid == 227488, -1, 1)).sum(min_count=1)
        np.testing.assert_allclose(row["urine_output"], total if total >= 0 else np.nan)
        if not np.isnan(row["pao2_fio2"]):
            possible = lowest_ratio(chart, lab)
            assert np.isclose(possible, row["pao2_fio2"]).any()
            ratios.append(np.isclose(min(possible), row["pao2_fio2"]))
    assert len(ratios) > 30
    assert np.mean(ratios) > 0.75  # the rest had their worst gas off the ventilator
    if third:
        assert (len(found), found["heart_rate.max"].count()) == (136, 132)
        assert found["heart_rate.max"].mean() == pytest.approx(104.14, abs=0.005)


def test_the_cohort_and_its_labels(demo):
    folder, table, third = demo
    found = read_mimic(folder, IcuSettings()).table.set_index("id")
    first = (
        table("icustays").sort_values("intime").drop_duplicates("subject_id").merge(table("patients"), on="subject_id")
    )
    if third:
        born = pd.to_datetime(first.dob)
        first["age"] = first.intime.dt.year - born.dt.year + (first.intime.dt.day_of_year - born.dt.day_of_year) / 365
    else:
        first["age"] = first.anchor_age + first.intime.dt.year - first.anchor_year
    first = first[first.age >= 18].set_index(first.stay_id[first.age >= 18].astype(str))
    codes = table("diagnoses_icd").rename(columns={"icd9_code": "icd_code"})
    septic = codes.hadm_id[codes.icd_code.isin(["99592", "78552", "R6520", "R6521"])]
    assert found["label"].to_dict() == first.hadm_id.isin(septic).to_dict()
    np.testing.assert_allclose(found["age"], first.age.where(first.age < 90, 91.4)[found.index], atol=0.02)
