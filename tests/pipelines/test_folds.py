"""A study that is audited over folds, from its first run to its retraining."""

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import fusionlens as fl
from fusionlens.auditing.stored import StoredAudit
from tests.projects import write_clinic


def stored_audit(data):
    folder = data / "06_models" / "clinic" / "audited_model"
    return StoredAudit.load(folder / (folder / "latest").read_text())


def test_a_small_study_is_judged_on_every_patient_and_its_stored_model_on_its_own(kedro, tmp_path):
    write_clinic(tmp_path, 400, images=False, network={}, training={}, audit={"compare": []})
    run = kedro("retrain", study="clinic")
    summary = run.summary
    pooled = summary["model_over_folds"]
    assert (pooled["folds"], pooled["patients"], pooled["test_rows"]) == (5, 200, 400)
    assert "stability between refits" in run.html and "SECRET" not in run.html
    assert sum(group["rows"] for group in summary["subgroups"]) == 400
    by_fold = pd.DataFrame(summary["stability"]["folds"])
    assert pooled["auroc"] == pytest.approx(by_fold["auroc"].mean(), abs=0.01)
    for baseline in summary["baselines"].values():  # age is all there is to learn
        assert baseline["auroc"] + baseline["gain"] == pytest.approx(pooled["auroc"])
    assert summary["baselines"]["logistic regression"]["gain"] == pytest.approx(0, abs=0.02)

    audit = stored_audit(run.data)
    test = audit.reference.sample("test")
    own_auroc = roc_auc_score(test.y, audit.model.head.logits(test.z)[:, 0])
    assert by_fold.loc[by_fold["stored"], "auroc"].tolist() == pytest.approx([own_auroc])
    assert summary["model"]["auroc"] == pytest.approx(own_auroc)
    assert f"On 40 test patients its AUROC is {by_fold.at[0, 'auroc']:.2f}" in " ".join(summary["findings"])
    assert f"the new model&#39;s AUROC is {by_fold.at[0, 'auroc']:.2f}" in run.html
    again = fl.evaluate("clinic", tmp_path / "clinic")
    pd.testing.assert_frame_equal(again.results.performance, audit.model.results.reliability.test.performance)
    pd.testing.assert_frame_equal(again.importance.table, audit.model.results.importance.of_kept_model.table, atol=0.02)

    other_metric = kedro("training", study="clinic", audit={"metric": "accuracy"})
    assert "Making refits" not in other_metric.output and "Making refits" in run.output
    assert other_metric.summary["model"].items() <= pooled.items() and "training is cheap" in other_metric.html

    single = kedro("training", study="clinic", audit={"folds": 0}).summary["model"]
    assert (single["folds"], single["patients"], single["auroc"]) == (0, 40, pytest.approx(own_auroc))
    assert "Nothing new" in kedro("retrain", study="clinic", audit={"folds": 0}).output
