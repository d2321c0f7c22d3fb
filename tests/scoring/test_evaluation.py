"""`evaluate` on a year of new patients."""

from dataclasses import replace

import pytest

import fusionlens as fl
from fusionlens.errors import InputError
from tests.scoring.dated_ward import audited_ward, ward_patients


def warned(result):
    return {(warning["kind"], warning["about"]) for warning in result.summary["warnings"]}


def test_a_study_with_dates_is_audited_by_period():
    periods = audited_ward().model.results.periods
    assert (periods.unit, periods.table["period"].iloc[-1], periods.changes) == ("month", "Dec 2024", ())


def test_a_stable_year_has_every_chapter_a_short_first_screen_and_no_warning():
    result = fl.evaluate(replace(audited_ward(), checksum="c0ffee", version=3), ward_patients(3000, 1))
    summary = result.summary
    assert (warned(result), summary["periods"]["verdict"]) == (set(), "ruled out")
    assert {"calibration", "net_benefit", "zones", "subgroups", "shortcuts"} <= summary.keys()
    assert len(summary["findings"]) <= 8
    assert (summary["model"]["id"], summary["model"]["version"]) == ("ward-c0ffee", 3)
    assert summary["model"]["flag_rate"] == pytest.approx(0.4, abs=0.04)
    assert "version 3 (ward-c0ffee)" in result.html()
    assert "January 2024 to December 2024" in result.html()


def test_a_fall_a_drift_and_rows_out_of_range_are_all_accounted_for():
    frame = ward_patients(3000, 2, broken_from="2024-09-01")
    month = frame["Seen"].str[3:5].astype(int)
    frame.loc[month >= 6, "age"] += 8
    frame.loc[:149, "lab"] = 5000
    result = fl.evaluate(audited_ward(), frame)
    summary = result.summary
    began = {change["about"] or change["measure"]: change["period"] for change in summary["periods"]["changes"]}
    assert (began["auroc"], began["age"]) == ("Sep 2024", "Jun 2024")
    assert max(summary["periods"]["shifts"]["age"][:5]) < 0.2 < min(map(abs, summary["periods"]["shifts"]["age"][5:]))
    assert {("drift", None), ("drift", "operating_point"), ("input", "lab")} <= warned(result)
    assert summary["judged"]["rows"] == sum(line["patients"] for line in summary["periods"]["table"]) == 3000
    assert summary["reliability"]["out_of_range"] == fl.score(audited_ward(), frame).table["out_of_range"].sum() >= 150


def test_a_cohort_may_lack_the_dates_unless_they_are_asked_for():
    frame = ward_patients(100, 1).drop(columns="Seen")
    assert "periods" not in fl.evaluate(audited_ward(), frame).summary
    with pytest.raises(InputError, match=r"`data\.date` names the column 'Admitted'"):
        fl.evaluate(audited_ward(), frame, settings={"data": {"date": "Admitted"}})
