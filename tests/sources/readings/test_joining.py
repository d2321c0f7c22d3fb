import numpy as np
import pandas as pd
import pytest

from fusionlens.errors import InputError
from fusionlens.sources import table
from tests.timed_ward import rows_of, study_of, ward

CASES, LINES = ward(30, 0, lines=12)
ADMITTED = pd.Timestamp("2024-03-05 07:30") + pd.to_timedelta(np.arange(30) * 29, "h")
STAMPS = LINES["patient"].map(pd.Series(ADMITTED, CASES["patient"])) + pd.to_timedelta(
    (LINES["hour"] * 3600).round(), "s"
)


def assert_as_pandas_has_it(rows, lines=LINES):
    inside = lines[(lines["hour"] >= 0) & (lines["hour"] < 24)]
    for column in ("HR", "lactate"):
        by_patient = inside.groupby(["patient", "hour"])[column].mean().dropna().reset_index().groupby("patient")
        wanted = by_patient[column].agg(["min", "max", "mean", "last"])
        wanted["trend"] = by_patient.apply(
            lambda own, column=column: (
                np.polyfit(own["hour"], own[column], 1)[0] * np.ptp(own["hour"]) if len(own) > 1 else np.nan
            )
        )
        found = rows.table[[f"vitals.{column}.{summary}" for summary in wanted]]
        np.testing.assert_allclose(found, wanted.reindex(rows.table["patient"]), atol=1e-6)


def test_unsorted_repeated_and_coded_lines_in_several_files(tmp_path):
    disagreeing = LINES[:20].assign(HR=LINES["HR"] + 7)
    coded = LINES[20:40].assign(hour=3.333, HR=-999, lactate="UNK")
    strangers = LINES[:5].assign(patient="nobody", HR="high")
    lines = pd.concat([LINES, LINES[:50], disagreeing, coded, strangers]).sample(frac=1, random_state=0)
    lines[:200].to_csv(tmp_path / "vitals_1.csv", index=False)
    lines[200:].rename(columns=str.upper).to_csv(tmp_path / "vitals_2.csv", index=False, sep=";")
    rows = rows_of(tmp_path, CASES, None, {"absent": -999}, table="vitals_*.csv", columns="*")
    assert rows.inputs["vitals"].columns == ("HR", "lactate")
    assert_as_pandas_has_it(rows, pd.concat([LINES, disagreeing]))
    assert tmp_path / "vitals_2.csv" in table.files(study_of(tmp_path, CASES, None, table="vitals_*.csv"))


def test_a_column_of_names_and_one_of_values(tmp_path):
    lines = LINES.melt(["patient", "hour"]).dropna()
    lines["variable"] = lines["variable"].mask((lines.index % 2 == 1) & (lines["variable"] == "HR"), "hr ")
    others = pd.DataFrame({"patient": "0-P1", "hour": 2, "variable": ["Rhythm", "lactate, rare"], "value": ["AF", 1]})
    lines = pd.concat([lines, others]).rename(columns={"patient": "MRN"})
    long = {"names": "variable", "values": "value", "using": {"patient": "MRN"}}
    rows = rows_of(tmp_path, CASES, lines, columns=["HR", "lac*"], **long)
    assert rows.inputs["vitals"].columns == ("HR", "lactate")  # one patient's test is not stored
    assert_as_pandas_has_it(rows)
    with pytest.raises(InputError, match=r"has 'MAP', but no line of vitals.csv"):
        rows_of(tmp_path, CASES, None, columns=["HR", "MAP"], **long)


@pytest.mark.parametrize(
    "pattern", ["%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d%b%Y:%H:%M:%S"]
)
def test_timestamps_from_a_start(tmp_path, pattern):
    cases = CASES.assign(admitted=ADMITTED.strftime(pattern))
    assert_as_pandas_has_it(rows_of(tmp_path, cases, LINES.assign(hour=STAMPS.dt.strftime(pattern)), start="admitted"))


def test_timestamps_up_to_an_end_in_another_zone(tmp_path):
    cases = CASES.assign(seen=(ADMITTED + pd.Timedelta("26h")).strftime("%d/%m/%Y %H:%M +02:00"))
    lines = LINES.assign(hour=STAMPS.dt.strftime("%Y-%m-%d %H:%M:%SZ"))
    assert_as_pandas_has_it(rows_of(tmp_path, cases, lines, end="seen", window=1, time_unit="days"))


def test_each_of_a_patients_cases_has_its_own_window_and_a_dated_reading_may_come_late(tmp_path):
    cases = pd.DataFrame({"patient": ["007", "7"], "label": [0, 1], "seen": ["2024-01-02 12:00", "2024-01-03 12:00"]})
    lines = pd.DataFrame({"patient": 7, "hour": ["2024-01-01", "2024-01-02", "2024-01-03"], "HR": [1, 2, 3]})
    rows = rows_of(tmp_path, cases, lines, end="seen", window=48, columns="HR").table
    assert rows[["vitals.HR.min", "vitals.HR.max"]].to_numpy().tolist() == [[1, 1], [1, 2]]


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"HR": "high"}, {}, r"vitals.csv, the first of them row \d+, have a value in 'HR' that is not a number"),
        ({"hour": "08:30"}, {}, "'hour' that is no number, and no date"),
        ({"hour": "2024-01-01 08:30"}, {}, "timestamp without a time zone in 'hour', but .* `start` or `end`"),
        ({"hour": "01/02/2024 08:30"}, {}, "two orders; set `inputs.vitals.date_order`"),
        ({"hour": 600}, {}, "No reading of 'vitals' lies in its case's window"),
        ({"patient": "x"}, {}, "the join is empty"),
        ({}, {"columns": "MAP"}, "vitals.csv has no column 'MAP'"),
        ({"label": 1}, {"columns": "lab?l"}, "fits no measurement"),
    ],
)
def test_faults_are_named(tmp_path, change, settings, message):
    with pytest.raises(InputError, match=message):
        rows_of(tmp_path, CASES, LINES.assign(**change), **settings)


def test_a_new_patients_fault_stays_with_their_row(tmp_path):
    lines = pd.DataFrame(
        {"patient": list("aabbcd"), "hour": [1, 2, 1, "noon", 99, 1], "HR": [70, "?!", 60, 61, 80, 90]}
    )
    rows = rows_of(tmp_path, pd.DataFrame({"patient": list("abcde")}), lines, columns="HR", labelled=False).table
    assert rows["vitals.HR.last"].fillna(0).tolist() == [70, 60, 0, 90, 0]
    for problem, start in zip(
        rows["problem"], ["a value in 'HR'", "a value in 'hour'", "none with a time inside", "", ""], strict=True
    ):
        assert start in problem if start else not problem


def test_a_case_whose_outcome_comes_inside_the_window_is_left_out(tmp_path):
    onset = np.where(CASES["label"], np.resize([5, 24, 26], 30), np.nan)
    rows = rows_of(tmp_path, CASES.assign(onset=onset), LINES, outcome_time="onset")
    assert rows.table["patient"].tolist() == CASES["patient"][onset != 5].tolist()
    assert (rows.flow[-1].rule, rows.flow[-1].removed) == ("Outcome before the window of vitals ends", sum(onset == 5))
    new = rows_of(tmp_path, CASES.assign(onset=5), LINES, outcome_time="onset", labelled=False)
    assert_as_pandas_has_it(new, LINES[LINES["hour"] < 5])
    with pytest.raises(InputError, match="Shorten `window`"):
        rows_of(tmp_path, CASES.assign(onset=onset), LINES, outcome_time="onset", window=28)
