"""Plant a few patients who stand out, and look for them in all that the study shares."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from joblib import parallel_config

from fusionlens.errors import InputError
from fusionlens.influence import Anchors
from fusionlens.report import Report
from fusionlens.storage import records
from fusionlens.study.loading import load_study
from fusionlens.workflows import ava
from fusionlens.workflows.ava import candidates, comparison, growth
from fusionlens.workflows.ava.explainer import Explainer
from fusionlens.workflows.ingest import build_cohort

INPUTS = ("heart_rate", "temperature", "white_cells", "age", "bilirubin", "aids")
RARE_RACE = "Atlantean"
RARE_DIAGNOSIS = "elite controller"


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """120 test patients, of whom 3 are septic and 4 have AIDS. Bilirubin was measured in 2 training patients."""
    settings = {"data": {"simulated_stays": 600}, "network": {"hidden": [4]}, "training": {"max_epochs": 2}}
    study = load_study("sepsis", settings | {"pipelines": {"sepsis_ava": {"folds": 0, "m": 2}}})
    cohort = build_cohort(study, tmp_path_factory.mktemp("work"))
    table, train, test = cohort.table.copy(), cohort.rows_of("train"), cohort.rows_of("test")
    table.loc[test, "label"] = (np.arange(len(test)) < 3).astype(int)
    table["aids"] = np.where(table.index.isin([*train[:20], *test[:4]]), "yes", "no")
    table.loc[train[0], "aids"] = RARE_DIAGNOSIS
    table["race"] = np.where(table.index % 2, "white", "black")
    table.loc[train[0], "race"] = RARE_RACE
    table.loc[train, ["bilirubin.min", "bilirubin.max"]] = np.nan
    table.loc[train[:2], ["bilirubin.min", "bilirubin.max"]] = [[31.5, 33.5], [1.0, 1.2]]
    cohort = replace(cohort, table=table, inputs={name: cohort.inputs[name] for name in INPUTS})
    with parallel_config("sequential"):
        trained = ava.train_candidates(cohort, study)
        compared = ava.compare_explanations(cohort, trained)
    grown = ava.follow_growth(cohort, trained)
    report = ava.ava_report(study, cohort, trained, compared, grown)
    best = Explainer(trained.models[trained.best], cohort, trained.settings, trained.seed)
    return SimpleNamespace(cohort=cohort, trained=trained, compared=compared, grown=grown, report=report, best=best)


def test_a_small_class_is_not_counted(planted):
    page = Report("", planted.report.chapters[:2]).html()
    assert "fewer than 11 test patients are in the rarer class" in page
    assert "only 3" not in page
    assert "of the test patients have sepsis" not in page


def test_the_race_and_diagnosis_of_one_patient_are_named_nowhere(planted, tmp_path):
    assert "race" in set(planted.compared.decoys["input"])
    for name in ("trained", "compared", "grown"):
        records.save(getattr(planted, name), tmp_path / name)
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*.*"))
    assert b"black" in stored
    for value in (RARE_RACE, RARE_DIAGNOSIS):
        assert value.encode() not in stored
        assert value not in planted.report.html() + str(planted.report.summary)


def test_race_is_no_decoy_where_only_a_few_patients_differ(planted):
    table = planted.cohort.table.replace({"race": {"black": "white"}})
    assert "race" not in candidates.with_decoys(replace(planted.cohort, table=table), 0).inputs


def test_no_network_is_trained_on_a_small_group(planted):
    table = planted.cohort.table
    cohort = replace(planted.cohort, table=table.assign(patient=table.index // 12))
    assert list(planted.trained.earlier) == [45, 90, 180]
    assert candidates._earlier_sizes(cohort) == [90, 180]


def test_consensus_shares_count_no_small_group_even_by_subtraction(planted):
    counts = (planted.grown.consensus * 120).round()
    assert counts.isna().any().any()
    assert not counts.isin(range(1, 11)).any().any()
    withheld = 2 * 120 - counts.sum()
    assert not withheld.between(1, 10).any()


@pytest.mark.parametrize("split", ["test", "train"])
def test_a_small_region_is_neither_named_nor_left_over(planted, monkeypatch, split):
    names = np.where(np.arange(600) % 3, "low age, low urea", "high age, high urea")
    other_split = "train" if split == "test" else "test"
    names[planted.cohort.rows_of(split)[:10]] = "high bilirubin"
    names[planted.cohort.rows_of(other_split)[:12]] = "high bilirubin"
    monkeypatch.setattr(growth, "_region_names", lambda _: names)
    shown = growth.follow_growth(planted.cohort, planted.trained).regions.index
    assert [re.sub(r" \(n = \d+\)", "", name) for name in shown] == ["low age, low urea"]


def test_the_counterfactual_leaves_out_what_few_anchors_had_measured(planted):
    rows = np.where(np.arange(120) % 2, 0, np.arange(120))[:, None]  # half rest on the first training patient
    changes = comparison._counterfactuals(planted.best, Anchors(rows, np.ones(rows.shape), np.ones(rows.shape)))
    assert "heart_rate" in changes.index
    assert "bilirubin" not in changes.index


def test_the_outcomes_of_a_few_anchors_are_not_told(planted, monkeypatch):
    assert planted.compared.anchors.loc["relative"].notna().all()
    rows = (np.arange(120) % 3)[:, None]
    monkeypatch.setattr(planted.best, "anchors", lambda *_: Anchors(rows, np.ones(rows.shape), np.ones(rows.shape)))
    described = comparison._describe_anchors(planted.best, "raw", np.arange(5))
    assert np.isnan([described["contrary"], described["contrary_low"], described["contrary_high"]]).all()


@pytest.mark.parametrize("step", [ava.compare_explanations, ava.follow_growth])
def test_explaining_a_small_group_is_refused(planted, step):
    settings = planted.trained.settings.model_copy(update={"explained": 10})
    with pytest.raises(InputError, match="fewer than 11 test patients"):
        step(planted.cohort, replace(planted.trained, settings=settings))
