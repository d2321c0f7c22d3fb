"""Each trap of the MIMIC tables, on one stay that begins at midnight."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from fusionlens.errors import InputError
from fusionlens.sources.icu.mimic import read_mimic
from fusionlens.sources.icu.saps import saps_ii
from fusionlens.sources.icu.stays import IcuSettings

START = datetime(2150, 1, 1)
NAN = float("nan")


def at(hour):
    return START + timedelta(hours=hour)


def write(folder, release, cases):
    """A patient, admission and stay for each case. Events are (hour, item, number or text, optional extras)."""
    stay, code = ("icustay_id", "icd9_code") if release == 3 else ("stay_id", "icd_code")
    coded = ["hadm_id", code] + ["icd_version"] * (release == 4)
    columns = {
        "icustays": ["subject_id", "hadm_id", stay, "intime"],
        "patients": ["subject_id", "gender", *(["dob"] if release == 3 else ["anchor_age", "anchor_year"])],
        "admissions": ["hadm_id", "admission_type", "ethnicity" if release == 3 else "race"],
        "services": ["hadm_id", "transfertime", "curr_service"],
        "diagnoses_icd": coded,
        "procedures_icd": coded,
        "chartevents": [stay, "itemid", "charttime", "value", "valuenum"] + ["error"] * (release == 3),
        "labevents": ["subject_id", "itemid", "charttime", "value", "valuenum"] + ["specimen_id"] * (release == 4),
        "outputevents": [stay, "itemid", "charttime", "value"] + ["iserror"] * (release == 3),
    }
    rows = {name: [] for name in columns}
    for number, case in enumerate(cases, 1):
        own = {"subject_id": number, "hadm_id": number, stay: number, "intime": START, "gender": "F"}
        own |= {"dob": "2100-01-01", "anchor_age": 50, "anchor_year": 2150, "admission_type": "URGENT", **case}
        for name in ("icustays", "admissions") + ("patients",) * (own["subject_id"] == number):
            rows[name].append(own)
        rows["services"] += [{**own, "transfertime": at(h), "curr_service": s} for h, s in case.get("services", [])]
        for name, default in (("diagnoses_icd", [("4019", 9)]), ("procedures_icd", [])):
            rows[name] += [{**own, code: text, "icd_version": version} for text, version in case.get(name, default)]
        for name in ("chart", "lab", "output"):
            for hour, item, value, *extra in case.get(name, []):
                event = {"charttime": at(hour), "itemid": item, "value": value}
                event |= {"valuenum": None if isinstance(value, str) else value, **dict(*extra)}
                rows[f"{name}events"].append(own | event)
    for name, names in columns.items():
        table = pd.DataFrame(rows[name], columns=names, dtype=object)
        table = table.rename(columns=str.upper) if release == 3 else table
        table.to_csv(folder / (f"{name.upper()}.csv.gz" if release == 3 else f"{name}.csv"), index=False)


def gas(hour, pao2, kind="ART", *more):
    return [(hour, 50821, pao2), (hour, 50800 if kind == "ART" else 52033, kind), *more]


ETT, PEEP = {"valuenum": 1}, (0, 220339, 5)
SURGICAL = [(0, "CSURG"), (5, "MED")]
# What each case shows: the release, the case, a column and its value.
CASES = {
    "junk is dropped before the maximum": (3, {"chart": [(1, 211, 1e7), (2, 220045, 90)]}, "heart_rate.max", 90),
    "zero is no heart rate": (4, {"chart": [(1, 220045, 0), (2, 220045, 90)]}, "heart_rate.min", 90),
    "the window": (4, {"chart": [(-1, 220045, 200), (24, 220045, 90), (24.1, 220045, 200)]}, "heart_rate.max", 90),
    "errors go, blanks stay": (3, {"chart": [(1, 211, 150, {"error": 1}), (2, 211, 90)]}, "heart_rate.max", 90),
    "quoted commas and line breaks": (3, {"chart": [(1, 212, 'a, "b"\n' * 9), (2, 211, 90)]}, "heart_rate.max", 90),
    "the arterial line of IV": (4, {"chart": [(1, 225309, 80)]}, "systolic_pressure.min", 80),
    "Fahrenheit is converted": (3, {"chart": [(1, 678, 104), (2, 676, 37)]}, "temperature.max", 40),
    "Fahrenheit under Celsius": (4, {"chart": [(1, 223762, 98.6), (2, 223762, 37)]}, "temperature.max", 37),
    "converted duplicates": (3, {"chart": [(1, 677, 41), (1, 679, 106)]}, "temperature.max", NAN),
    "a hidden value keeps its number": (4, {"lab": [(1, 51006, "___", {"valuenum": 30})]}, "urea_nitrogen.max", 30),
    "labs start early in III": (3, {"lab": [(-5, 51006, 30), (-7, 51006, 90)]}, "urea_nitrogen.max", 30),
    "and not in IV": (4, {"lab": [(-5, 51006, 30)]}, "urea_nitrogen.max", NAN),
    "gas sodium counts in III": (3, {"lab": [(1, 50824, 120), (2, 50983, 140)]}, "sodium.min", 120),
    "and not in IV either": (4, {"lab": [(1, 50824, 120), (2, 50983, 140)]}, "sodium.min", 140),
    "coma sums its parts": (3, {"chart": [(1, 184, 2), (1, 723, 2), (1, 454, 3)]}, "glasgow_coma_scale", 7),
    "intubated in III": (3, {"chart": [(1, 184, 1), (1, 723, "1.0 ET/Trach", ETT)]}, "glasgow_coma_scale", 15),
    "intubated in IV": (4, {"chart": [(1, 220739, 1), (1, 223900, "No Response-ETT", ETT)]}, "glasgow_coma_scale", 15),
    "a part is carried": (3, {"chart": [(-1, 723, 2), (5, 184, 1)]}, "glasgow_coma_scale", 9),
    "for six hours only": (3, {"chart": [(1, 723, 3), (8, 184, 1)]}, "glasgow_coma_scale", 12),
    "not from intubation": (
        3, {"chart": [(1, 723, "1.0 ET/Trach", ETT), (1, 454, 1), (2, 184, 3)]}, "glasgow_coma_scale", 14
    ),
    "FiO2 as a fraction of 1": (3, {"chart": [PEEP, (0, 190, 1.0)], "lab": gas(1, 90)}, "pao2_fio2", 90),
    "litres are no FiO2": (3, {"chart": [PEEP, (0, 3420, 50), (1, 3420, 6)], "lab": gas(2, 90)}, "pao2_fio2", 180),
    "the specimen's FiO2 wins": (
        3, {"chart": [PEEP, (0, 3420, 50)], "lab": gas(1, 90, "ART", (1, 50816, 100))}, "pao2_fio2", 90
    ),
    "FiO2 goes stale": (4, {"chart": [PEEP, (0, 223835, 50)], "lab": gas(5, 90, "ART.")}, "pao2_fio2", NAN),
    "venous gas": (4, {"chart": [PEEP, (0, 223835, 50)], "lab": gas(1, 40, "VEN.")}, "pao2_fio2", NAN),
    "two specimens at once": (
        4,
        {
            "chart": [PEEP, (0, 223835, 50)],
            "lab": [*((*event, {"specimen_id": 1}) for event in gas(1, 40, "VEN.")), *gas(1, 90, "ART.")],
        },
        "pao2_fio2",
        180,
    ),
    "not ventilated": (4, {"chart": [(0, 223835, 50)], "lab": gas(1, 90, "ART.")}, "pao2_fio2", NAN),
    "extubated": (
        4, {"chart": [PEEP, (0, 223835, 50), (1, 226732, "Face tent")], "lab": gas(2, 90, "ART.")}, "pao2_fio2", NAN
    ),
    "CPAP": (4, {"chart": [(0, 226732, "CPAP mask "), (0, 223835, 50)], "lab": gas(1, 90, "ART.")}, "pao2_fio2", 180),
    "irrigant": (4, {"output": [(1, 226559, 300), (2, 227488, 1000), (3, 227489, 1200)]}, "urine_output", 500),
    "a negative total": (4, {"output": [(1, 226559, 300), (2, 227488, 1000)]}, "urine_output", NAN),
    "output errors": (3, {"output": [(1, 40055, 300), (2, 40055, 9, {"iserror": 1})]}, "urine_output", 300),
    "three hundred years old": (3, {"dob": "1850-01-01"}, "age", 91.4),
    "age at the stay": (4, {"anchor_year": 2143}, "age", 57),
    "past the anchor of 91": (4, {"anchor_age": 91, "anchor_year": 2143}, "age", 91.4),
    "leading zeros": (3, {"diagnoses_icd": [("042", 9)]}, "aids", "yes"),
    "are no number": (3, {"diagnoses_icd": [("4280", 9), ("42", 9)]}, "aids", "no"),
    "padded codes": (4, {"diagnoses_icd": [("R6521  ", 10)]}, "label", 1),
    "codes keep to their version": (4, {"diagnoses_icd": [("99592", 10), ("R6520", 9)]}, "label", 0),
    "plain sepsis is not severe": (3, {"diagnoses_icd": [("99591", 9)]}, "label", 0),
    "a range of codes": (3, {"diagnoses_icd": [("20410", 9)]}, "haematologic_malignancy", "yes"),
    "beside the range": (3, {"diagnoses_icd": [("1992", 9)]}, "metastatic_cancer", "no"),
    "ICD-10 prefixes": (4, {"diagnoses_icd": [("C7801", 10)]}, "metastatic_cancer", "yes"),
    "the earliest service": (3, {"services": SURGICAL}, "admission_type", "unscheduled surgical"),
    "same-day surgery": (
        4, {"services": SURGICAL, "admission_type": "SURGICAL SAME DAY ADMISSION"}, "admission_type",
        "scheduled surgical",
    ),
    "elective with no service": (3, {"admission_type": "ELECTIVE"}, "admission_type", "medical"),
    "race": (4, {"race": "ASIAN - KOREAN"}, "race", "asian"),
}  # fmt: skip


@pytest.fixture(scope="module")
def read_cases(tmp_path_factory):
    rows = {}
    for release in (3, 4):
        cases = {name: case[1] for name, case in CASES.items() if case[0] == release}
        write(folder := tmp_path_factory.mktemp("mimic"), release, cases.values())
        rows |= dict(zip(cases, read_mimic(folder, IcuSettings()).table.to_dict("records"), strict=True))
    return rows


@pytest.mark.parametrize("name", CASES)
def test_trap(read_cases, name):
    *_, column, expected = CASES[name]
    assert read_cases[name][column] == pytest.approx(expected, nan_ok=True)


def test_the_cohort_is_each_adults_first_coded_stay(tmp_path):
    cases = [{}, {"subject_id": 1, "intime": at(-900)}, {"dob": "2149-12-31"}, {"diagnoses_icd": []}]
    write(tmp_path, 3, cases)
    stays = read_mimic(tmp_path, IcuSettings())
    assert list(stays.table["id"]) == ["2"]
    assert [step.removed for step in stays.flow] == [0, 1, 1, 1]
    assert "do not time the onset" in " ".join(stays.notes)


def test_angus_needs_infection_with_organ_failure_and_leaves_out_icd_10(tmp_path):
    infection = ("486", 9)
    cases = [
        {"diagnoses_icd": [infection]},
        {"diagnoses_icd": [infection, ("5849", 9)]},
        {"diagnoses_icd": [("0389", 9)], "procedures_icd": [("9671", 9)]},
        {"diagnoses_icd": [infection, ("9671", 9)]},  # as a diagnosis, this is a poisoning
        {"diagnoses_icd": [("78552", 9)]},
        {"diagnoses_icd": [("R6521", 10)]},
    ]
    write(tmp_path, 4, cases)
    stays = read_mimic(tmp_path, IcuSettings(label="angus"))
    assert list(stays.table["label"]) == [0, 1, 1, 0, 1]
    assert (stays.flow[-1].removed, "ICD-10" in stays.flow[-1].rule) == (1, True)


@pytest.mark.parametrize(
    "text",
    ["subject_id,stay_id\n2,2\n", "Septic stays\n\nICUSTAY_ID;Sepsis3\n1;f\n002;t\n", "stay_id,sepsis\n2,True\n3,0\n"],
)
def test_a_sepsis_3_table(tmp_path, text):
    write(tmp_path, 4, [{}, {}, {"diagnoses_icd": []}])
    (tmp_path / "septic.csv").write_text(text)
    assert list(read_mimic(tmp_path, IcuSettings(label="sepsis3", sepsis3="septic.csv")).table["label"]) == [0, 1, 0]


def test_a_sepsis_3_table_of_another_release_is_refused(tmp_path):
    write(tmp_path, 4, [{}])
    (tmp_path / "septic.csv").write_text("stay_id\n200001\n")
    with pytest.raises(InputError, match="another release"):
        read_mimic(tmp_path, IcuSettings(label="sepsis3", sepsis3="septic.csv"))


def test_new_patients_need_no_codes_and_keep_every_stay(tmp_path):
    write(tmp_path, 4, [{"chart": [(1, 220045, 90)]}, {"subject_id": 1, "intime": at(99)}, {"anchor_age": 15}])
    for name in ("diagnoses_icd", "labevents"):
        (tmp_path / f"{name}.csv").unlink()
    table = read_mimic(tmp_path, IcuSettings(), labelled=False).table
    np.testing.assert_array_equal(table["heart_rate.max"], [90, NAN, NAN])
    assert list(table["problem"].str.contains("adults")) == [False, False, True]
    with pytest.raises(InputError, match=r"no diagnoses_icd\.csv"):
        read_mimic(tmp_path, IcuSettings())


def test_saps_ii_takes_the_end_with_the_most_points(read_cases):
    row = {"heart_rate.min": 65, "heart_rate.max": 120, "systolic_pressure.min": 69, "systolic_pressure.max": 210}
    row |= {"age": 75, "aids": "yes", "metastatic_cancer": "yes", "glasgow_coma_scale": 8}
    assert saps_ii(pd.DataFrame([read_cases["race"] | row]))[0] == 4 + 13 + 16 + 17 + 13 + 6


def test_a_long_table_with_line_breaks_in_its_cells_is_not_called_damaged(tmp_path):
    write(tmp_path, 4, [{}])
    like_rows = "1,220045,2150-01-01,200,200\n" * 20
    with (tmp_path / "chartevents.csv").open("a") as file:
        file.write(f'1,999,2150-01-01,"a\n{like_rows}1,999,2150-01-01,b",1\n' * 60_000)
        file.write("1,220045,2150-01-01,90,90\n")
    assert read_mimic(tmp_path, IcuSettings()).table["heart_rate.max"].tolist() == [90]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("777,999,2150", "does not fit its header"),
        ('777,999,2150-01-01,"open,1', "never closed"),
        ("777,220045,01/02/2150,1,1", "chartevents.csv.*column 'charttime'"),
    ],
)
def test_a_bad_chart_row_is_never_skipped_or_quoted(tmp_path, row, cause):
    write(tmp_path, 4, [{}])
    with (tmp_path / "chartevents.csv").open("a") as file:
        file.write(row)
    with pytest.raises(InputError, match=cause) as raised:
        read_mimic(tmp_path, IcuSettings())
    assert "777," not in str(raised.value)


def test_a_download_that_was_cut_short_is_refused(tmp_path):
    write(tmp_path, 3, [{"chart": [(hour / 100, 211, hour) for hour in range(2000)]}])
    file = tmp_path / "CHARTEVENTS.csv.gz"
    file.write_bytes(file.read_bytes()[:-50])
    with pytest.raises(InputError, match="cut short"):
        read_mimic(tmp_path, IcuSettings())
