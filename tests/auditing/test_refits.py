"""Refits of a network that trains its encoder, with three classes and gaps. The stored model is no fold's."""

import logging

import numpy as np
import pytest

from fusionlens.auditing.answers import ask_all
from fusionlens.auditing.plan import plan_folds
from fusionlens.auditing.refits import fit_baselines, refit, study_folds
from fusionlens.auditing.settings import QuestionSettings
from fusionlens.models import FrozenFeatures, lightning, train
from fusionlens.report import Report
from tests.cohorts import toy


def test_refits_answer_every_question_and_keep_their_epochs_out_of_the_log(tmp_path, monkeypatch, caplog):
    cohort, study = toy(360, classes=3, gaps=0.1, audit={"folds": 2})
    plan = plan_folds(study, cohort, tmp_path / "folds.parquet")
    monkeypatch.setattr(lightning, "PROGRESS_SECONDS", 0)
    monkeypatch.setattr(lightning.log, "handlers", [caplog.handler])
    monkeypatch.setattr(lightning.log, "propagate", False)
    caplog.set_level(logging.INFO, lightning.log.name)
    refits = refit(study, cohort, FrozenFeatures(), plan, tmp_path)
    model = train(cohort, study)
    assert sum(hasattr(record, "history") for record in caplog.records) == len(model.history)

    folds = study_folds(study, model, model.encode(cohort), plan, refits)
    pooled_ids = np.concatenate([fold.test_ids for fold in folds.members])
    assert sorted(pooled_ids) == list(range(360)) and (folds.rows.labels == cohort.table["label"][pooled_ids]).all()

    baselines = fit_baselines(study, cohort, FrozenFeatures(), plan)
    answers = ask_all(folds, QuestionSettings(compare=()), baselines)
    summary = Report("", answers.chapters(cohort.classes)).summary
    assert (summary["model"]["folds"], summary["model"]["patients"]) == (2, 180)
    assert answers.missing.table["auroc"].iloc[[0, -1]].tolist() == pytest.approx([summary["model"]["auroc"], 0.5])
    assert summary["baselines"]["table alone"]["auroc"] > 0.7  # only if its rows are in the pooled order
    assert answers.stability.stored["auroc"].tolist() == [answers.performance.own.metrics["auroc"][0]]
