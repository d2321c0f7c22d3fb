"""The history of scored batches: what it stores, what it shares, and what it finds."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
import pytest

import fusionlens as fl
from benchmarks.bench_history import FLAG_RATE, TRAINED_ON, first_alarm, simulated_history
from fusionlens.errors import InputError
from fusionlens.report import Chapter, Finding, Report
from fusionlens.scoring.history.drift import watch
from fusionlens.scoring.history.entries import add_entries, distinct_patients, read_entries, stamped
from fusionlens.scoring.history.pools import Pool, by_period, shown_entries
from fusionlens.scoring.scores import Scores, score_report
from fusionlens.storage import records
from fusionlens.storage.pruning import obsolete
from tests.scoring.dated_ward import audited_ward, ward_patients

NOW = datetime(2025, 3, 1, 9)


def drifts(history):
    return watch(history, (FLAG_RATE, TRAINED_ON)).drifts


def scored(audit, frame, file, now=NOW):
    """The report of a run of `score`."""
    records.save(fl.score(audit, frame), folder := Path(mkdtemp(dir=file.parent)))
    scores = records.load(Scores, folder)
    add_entries(file, stamped(scores.entries, audit.model_id, audit.version, now))
    return score_report(audit, scores, read_entries(file))


def test_slow_drift_shows_in_batches_too_small_to_judge_and_a_stable_ward_raises_no_alarm():
    rng = np.random.default_rng(0)
    (drift,) = drifts(simulated_history(rng, np.linspace(0, 0.7, 200), a_day=5))
    assert (drift.about, drift.rose) == ("input 0", True)
    assert [first_alarm(simulated_history(rng, np.zeros(120), stay=stay), 20) for stay in (1, 1, 10)] == [np.inf] * 3


def test_a_step_is_dated_and_the_warning_ends_when_it_is_mended():
    shifts = np.r_[np.zeros(60), np.ones(30), np.zeros(40), -np.ones(20)]
    history = simulated_history(np.random.default_rng(0), shifts)
    assert abs(drifts(history[:90])[0].began - history["day"][60]).days <= 4
    assert not drifts(history[:130])
    assert not drifts(history)[0].rose


def test_pictures_that_are_less_unusual_than_in_training_have_not_drifted():
    marks = np.array(["pictures that are more unusual than the median of the training ones"] * 20)
    for shift, count in ((-1, 0), (1, 1)):
        history = simulated_history(np.random.default_rng(0), np.full(30, shift))
        assert len(drifts(history.assign(marks=[marks] * 30))) == count


def test_batches_are_pooled_within_the_rule_on_small_groups():
    history = simulated_history(np.random.default_rng(0), np.zeros(100), a_day=3)
    assert [len(shown_entries(history[:days])) for days in (3, 4, 7, 8)] == [0, 4, 4, 8]
    unit, pools, names = by_period(shown_entries(history))
    assert (unit, names[0], sum(pool.rows for pool in pools)) == ("week", "1 Jan to 7 Jan 2024", 300)
    assert min(pool.worth for pool in pools) >= 11
    same_patients = simulated_history(np.random.default_rng(0), np.zeros(30), a_day=5, stay=30)
    assert shown_entries(same_patients).empty


def test_a_shift_does_not_count_a_small_group():
    entry = simulated_history(np.random.default_rng(0), np.zeros(1), a_day=40)
    told = [Pool(entry.assign(marked=[np.full(20, count)])).shifts()["input 0"] for count in (0, 1, 10, 11)]
    assert told[0] < told[1] == told[2] < told[3]


def test_many_patients_are_counted_roughly_and_once():
    history = simulated_history(np.random.default_rng(0), np.zeros(20), a_day=500, stay=2)
    assert distinct_patients(history["patients"]) == pytest.approx(5000, rel=0.15)


def test_runs_at_once_and_a_kill_lose_nothing(tmp_path, monkeypatch):
    history = simulated_history(np.random.default_rng(0), np.zeros(9))
    file = tmp_path / "history.parquet"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda day: add_entries(file, history[day : day + 1]), [*range(8)] * 2))
    assert sorted(read_entries(file)["content"]) == sorted(history["content"][:8])

    def killed(_, path, **__):
        path.write_bytes(b"PAR1")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pd.DataFrame, "to_parquet", killed)
        add_entries(file, history[8:])
    assert len(read_entries(file)) == 8
    file.write_bytes(b"PAR1")
    with pytest.raises(InputError, match="damaged"):
        add_entries(file, history[8:])


def test_the_report_counts_a_batch_once_marks_a_new_model_and_warns(tmp_path):
    file = tmp_path / "history.parquet"
    batches = [ward_patients(150, seed).drop(columns=["Seen", "label", "patient"]) for seed in range(1, 5)]
    first = scored(audited_ward(), batches[0], file)
    again = scored(audited_ward(), batches[0][::-1], file, NOW + timedelta(1))
    assert again.summary["history"] == first.summary["history"]
    table = fl.score(audited_ward(), batches[0]).table
    (line,) = first.summary["history"]["table"]
    assert (line["period"], line["rows"]) == ("1 Mar 2025", 150)
    expected = (table["prediction"] == "ill").mean(), table["risk"].mean(), (table["missing"] != "").mean()
    assert (line["flag_rate"], line["mean_risk"], line["incomplete"]) == pytest.approx(expected, abs=1e-4)
    assert not first.summary["warnings"]

    successor = replace(audited_ward(), checksum="next", version=2)
    for day, batch in enumerate(batches[1:], 2):  # no batch alone has shifted wholesale
        report = scored(successor, batch.assign(age=batch["age"] + 4.5), file, NOW + timedelta(day))
    assert [line["version"] for line in report.summary["history"]["table"]] == [None, 2, 2, 2]
    assert "A dotted line marks a new model" in report.html()
    assert any(
        (one["kind"], one["about"]) == ("drift", "age") and "Since" in one["text"] for one in report.summary["warnings"]
    )


def test_the_history_does_not_count_a_few_rows_that_are_out_of_range(tmp_path):
    batch = ward_patients(100, 1).drop(columns="Seen")
    for wrong, rate in ((3, None), (20, 0.2)):
        frame = batch.assign(age=batch["age"].mask(batch.index < wrong, 900))
        (line,) = scored(audited_ward(), frame, tmp_path / f"{wrong}.parquet").summary["history"]["table"]
        assert line["out_of_range"] == pytest.approx(rate, abs=0.02)


def test_a_batch_with_dates_is_charted_by_them_and_a_longer_export_adds_only_its_new_days(tmp_path):
    frame = ward_patients(300, 1, days=10).sort_values("Seen")  # which no cell proves to be day first
    scored(audited_ward(), frame[frame["Seen"] < "06"], tmp_path / "history.parquet")
    table = scored(audited_ward(), frame, tmp_path / "history.parquet").summary["history"]["table"]
    assert [line["start"] for line in table] == [f"2024-01-{day:02}" for day in range(1, 11)]
    assert [line["rows"] for line in table] == frame["Seen"].value_counts().sort_index().tolist()


def test_a_model_without_norms_shares_the_history_with_its_successor_and_pruning_keeps_it(tmp_path):
    (folder := tmp_path / "07_model_output" / "ward" / "score_history").mkdir(parents=True)
    ward = audited_ward()
    older = replace(ward, model=replace(ward.model, norms={}), checksum="old")
    report = scored(older, ward_patients(60, 1, days=1).dropna(), folder / "history.parquet")
    assert any("only the share flagged is watched" in finding.text for finding in report.findings)
    report = scored(ward, ward_patients(60, 2, days=1), folder / "history.parquet")
    assert [shift is None for shift in report.summary["history"]["shifts"]["lab"]] == [True, False]
    assert folder / "history.parquet" not in obsolete(tmp_path, keep=0, protected=[])


@pytest.mark.parametrize(("kinds", "code"), [([], 1), (["drift"], 1), (["input"], 0)])
def test_a_scheduler_fails_on_the_warnings_that_it_names(tmp_path, kinds, code):
    Report("", [Chapter("", [], [Finding("Drift", "Age moved.", warning="drift")])]).save_summary(
        tmp_path / "summary.json"
    )
    script = Path(__file__).parents[2] / "deploy" / "check_warnings.py"
    done = subprocess.run([sys.executable, script, tmp_path / "summary.json", *kinds], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (code, "drift: Age moved.\n" * code)
