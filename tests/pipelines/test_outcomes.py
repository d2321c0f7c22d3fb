"""A study with several outcomes, from its table to its scores."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from sklearn.metrics import roc_auc_score

import fusionlens as fl
from fusionlens.auditing.stored import StoredAudit
from fusionlens.by_outcome import ByOutcome
from fusionlens.outcomes.overview import overview
from fusionlens.outcomes.scores import scorer_of
from fusionlens.report import Chapter, Finding, Report
from fusionlens.scoring.serving import answer
from tests.browser import read_pages
from tests.own_models import WardNet
from tests.projects import HOSTILE

LABELS = {"fever": "fever", HOSTILE: {"column": "codes", "separator": "|", "positive": "J18"}, "rare": "rare"}


def ward(rows=400, seed=0):
    """Fever goes with `heat` and pneumonia with `cough`. A third of the rows have no label for fever."""
    rng = np.random.default_rng(seed)
    heat, cough = rng.normal(size=(2, rows)).round(3)
    fever, pneumonia = (rng.logistic(size=(2, rows)) < 2.5 * np.stack([heat, cough]) - 0.5).astype(int)
    return pd.DataFrame(
        {
            "patient": [f"SECRET{seed}-{row}" for row in range(rows)],
            "heat": heat,
            "cough": cough,
            "fever": pd.Series(fever, dtype="Int64").mask(np.arange(rows) % 3 == 0),
            "codes": np.where(pneumonia, "I10|J18", "I10"),
            "rare": (np.arange(rows) == 5).astype(int),
            "part": np.resize(["train", "validation", "test", "test"], rows),
        }
    )


def write_study(folder, table, data=None, **settings):
    (folder / "studies").mkdir(exist_ok=True)
    table.to_csv(folder / "ward.csv", index=False)
    study = {
        "source": str(folder / "ward.csv"),
        "data": {"kind": "table", "labels": LABELS} | (data or {}),
        "inputs": {"heat": {"kind": "number"}, "cough": {"kind": "number"}},
    }
    (folder / "studies" / "ward.yml").write_text(yaml.safe_dump(study | settings, sort_keys=False))


def test_each_outcome_is_audited_registered_scored_served_and_evaluated(kedro, tmp_path):
    table = ward()
    write_study(tmp_path, table, audit={"folds": 2, "outcomes": {"fever": {"operating_point": {"sensitivity": 0.95}}}})
    run = kedro("retrain", study="ward")
    fever, pneumonia, rare = (run.summary["labels"][name] for name in LABELS)
    assert run.summary["retraining"]["promoted"]
    assert (fever["model_over_folds"]["patients"], pneumonia["model_over_folds"]["patients"]) == (266, 400)
    assert fever["importance"]["heat"] > 0.9 and pneumonia["importance"]["cough"] > 0.9
    assert fever["model_over_folds"]["sensitivity"] > 0.88 > pneumonia["model_over_folds"]["sensitivity"]
    assert [warning["kind"] for warning in rare["warnings"]] == ["too_little_data"]
    assert any("rare" in warning["text"] for warning in run.summary["warnings"])
    pages = sorted(run.report.parent.glob("report*.html"))
    assert all(f'href="{page.name}"' in run.html for page in pages[:-1]) and len(pages) == 3
    assert HOSTILE in read_pages(run.report)[0]
    assert not any("SECRET" in page.read_text() for page in pages)

    later = ward(200, seed=1)
    later.to_csv(tmp_path / "later.csv", index=False)
    scored = kedro("score", study="ward", new=tmp_path / "later.csv")
    scores = pd.read_csv(scored.patient_files["scores.csv"])
    assert scores["fever.risk"].corr(later["heat"]) > 0.9 and scores[f"{HOSTILE}.risk"].corr(later["cough"]) > 0.9
    assert len(scored.patient_files) == 4 and list(scored.summary["labels"]) == ["fever", HOSTILE]
    (model,) = (run.data / "06_models/ward/audited_model").glob("*/model")
    served = answer(scorer_of(StoredAudit.load_shared(model)), later[["heat", "cough"]])
    np.testing.assert_allclose(served["fever.risk"].astype(float), scores["fever.risk"], rtol=1e-6)

    evaluation = fl.evaluate("ward", later.assign(codes="I10")).summary["labels"]
    labelled = later["fever"].notna()
    expected = roc_auc_score(later["fever"][labelled].astype(int), scores["fever.model_output"][labelled])
    assert evaluation["fever"]["model"]["auroc"] == pytest.approx(expected)
    assert "do not have both classes" in evaluation[HOSTILE]["warnings"][0]["text"]

    # One outcome that fails keeps the whole model out of use.
    grown = pd.concat([table, ward(100, seed=2)])
    write_study(tmp_path, grown.assign(codes=np.resize(["I10", "J18", "I10"], len(grown))), audit={"folds": 0})
    decision = kedro("retrain", study="ward").summary["retraining"]
    assert decision["decision"] == "rejected" and all(reason.startswith(HOSTILE) for reason in decision["reasons"])


def test_an_own_model_is_audited_for_each_of_its_outputs_on_one_pass(kedro, tmp_path):
    table, net = ward(), WardNet()
    torch.save(net.state_dict(), tmp_path / "net.pt")
    model = {"factory": "tests.own_models:WardNet", "weights": str(tmp_path / "net.pt")}
    data = {"split": "part", "labels": {name: LABELS[name] for name in ("fever", HOSTILE)}}
    write_study(tmp_path, table, data, model=model, audit={"folds": 0})
    with pytest.raises(ValueError, match="more outputs than the 2 of"):
        kedro("training", study="ward")

    WardNet.rows_seen = 0
    run = kedro("training", study="ward", model={"targets": {"fever": 2, HOSTILE: 0}})
    assert WardNet.rows_seen < 2 * len(table)
    test = table[table["part"] == "test"]
    known = test.dropna()
    areas = [
        roc_auc_score(known["fever"].astype(int), known["heat"]),
        roc_auc_score(test["codes"] != "I10", test["cough"]),
    ]
    assert [one["model"]["auroc"] for one in run.summary["labels"].values()] == pytest.approx(areas)


def test_columns_of_predictions_are_audited_in_the_order_of_the_outcomes(kedro, tmp_path):
    table = ward()
    data = {"labels": {name: LABELS[name] for name in ("fever", HOSTILE)}}
    write_study(tmp_path, table, data, inputs={}, model={"predictions": ["heat", "cough"], "output": "logits"})
    summary = json.loads(kedro("rcc", study="ward").report.with_name("summary.json").read_text())
    expected = roc_auc_score(table["codes"] != "I10", table["cough"])
    assert summary["labels"][HOSTILE]["model"]["auroc"] == pytest.approx(expected)


def test_the_overview_says_which_input_a_warning_is_about():
    def page(*findings):
        return Report("ward", [Chapter("Cohort", [], list(findings))])

    leak = Finding("Leak", "The note gives the label away.", "leak", about="note")
    (lone,) = overview(ByOutcome(fever=page(leak), rash=page()), {}).summary["warnings"]
    assert lone == {"kind": "leak", "about": "note", "text": f"For fever. {leak.text}"}
    (both,) = overview(ByOutcome(fever=page(leak), rash=page(replace(leak, about="heat"))), {}).summary["warnings"]
    assert both["text"] == "For fever and rash. It concerns note and heat."
