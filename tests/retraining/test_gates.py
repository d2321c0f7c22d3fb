from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fusionlens.auditing.answers import ask_all
from fusionlens.auditing.plan import FoldPlan
from fusionlens.auditing.refits import Refits, study_folds
from fusionlens.auditing.settings import QuestionSettings
from fusionlens.auditing.stored import StoredAudit
from fusionlens.models import train
from fusionlens.retraining.change_report import change_report
from fusionlens.retraining.comparison import compare
from fusionlens.retraining.gates import Gates, check
from fusionlens.retraining.material import material_of
from fusionlens.scoring import Scorer
from fusionlens.study.loading import amended
from tests.cohorts import toy
from tests.simulated_wards import collapses, rejections

COHORT, STUDY = toy(2400, gaps=0.1, inputs={"scan": None}, subgroups=["sex"], training={"max_epochs": 2})


def audited(study, cohort, model=None):
    model = model or train(cohort, study)
    features = model.encode(cohort)
    folds = study_folds(study, model, features, FoldPlan(""), Refits())
    return StoredAudit.of(study, cohort, model, features, ask_all(folds, QuestionSettings.of(study)))


def judged(cohort, challenger, champion, work):
    """The names of the gates that fail, and the change report."""
    comparison = compare(cohort, challenger, champion, work)
    failed = {one.name for one in check(Gates(), challenger.model.results.performance, comparison) if not one.passed}
    outcome = {"model": "toy", "version": 2, "decision": "rejected" if failed else "promoted", "against": 1}
    return failed, change_report(cohort, challenger, champion, comparison, **outcome)


@pytest.fixture(scope="module")
def champion():
    return audited(STUDY, COHORT.take(np.arange(1600)))


def test_equal_models_seldom_fail_on_subgroups_or_net_benefit_and_planted_faults_do():
    rng = np.random.default_rng(0)
    assert pd.DataFrame([rejections(rng, 400) for _ in range(25)]).sum().max() <= 1
    assert all(rejections(rng, 1000, fault=1)["subgroups"] for _ in range(3))
    blunted = [rejections(rng, 1000, blunted=1.5) for _ in range(3)]
    assert blunted == [{"subgroups": False, "net benefit": True}] * 3


def test_a_collapse_is_found_and_seldom_imagined():
    rng = np.random.default_rng(0)
    assert np.mean([collapses(rng, 250, 2) for _ in range(200)]) <= 0.05
    assert np.mean([collapses(rng, 1000, separation=0.9) for _ in range(20)]) >= 0.9


def test_a_new_operating_point_alone_is_news_passes_every_gate_and_holds_in_scoring(champion, tmp_path):
    cohort = COHORT.take(np.arange(1600))
    study = amended(STUDY, {"audit": {"operating_point": {"sensitivity": 0.97}}})
    assert material_of(study, cohort) != material_of(STUDY, cohort)
    challenger = audited(study, cohort, champion.model.fitted)
    failed, report = judged(cohort, challenger, champion, tmp_path)
    assert not failed and report.summary["comparison"]["balanced_accuracy"]["change"] < -0.05
    assert "As asked, the threshold is now set for a sensitivity of 97%" in " ".join(report.summary["findings"])
    later = COHORT.take(np.arange(1600, 2400))
    scores = Scorer(replace(challenger, reference=None)).score(later)
    assert (scores["prediction"][later.table["label"] == 1] == "b").mean() > 0.94


def test_beating_a_champion_that_collapsed_on_other_units_is_not_enough(champion, tmp_path):
    table = COHORT.table
    is_new = table.index >= 1600
    _, sound = judged(COHORT, audited(STUDY, COHORT), champion, tmp_path)
    assert not sound.summary["retraining"]["champion_collapsed"] and sound.summary["retraining"]["gates"]["in_range"]
    born = replace(COHORT, table=table.assign(age=table["age"].mask(is_new, 70 - table["age"] / 10)))
    failed, report = judged(born, audited(STUDY, born), champion, tmp_path)
    assert "recovery" in failed
    warning = report.summary["warnings"][0]
    assert (warning["kind"], warning["about"]) == ("drift", "age") and "on the new rows" in warning["text"]


def test_other_units_that_leave_the_auroc_as_it_was_are_rejected_too(champion, tmp_path):
    table = COHORT.table
    months = replace(COHORT, table=table.assign(age=table["age"].mask(table.index >= 1600, 12 * table["age"])))
    failed, report = judged(months, audited(STUDY, months, champion.model.fitted), champion, tmp_path)
    assert "in_range" in failed
    assert ("input", "age") in [(warning["kind"], warning["about"]) for warning in report.summary["warnings"]]
