import numpy as np
import pytest

import fusionlens as fl
from fusionlens.attribution import ImportanceAssessment, assess_importance
from fusionlens.auditing.questions.importance import importance_chapter
from fusionlens.head import Folds
from fusionlens.report import Report
from fusionlens.storage import records
from tests.heads import normal

Z = normal(900, 4)
HEAD = fl.FusionHead(lambda z: 3 * z[:, 0] + z[:, 2], {"<scan>": 2, "age": 1, "sex": 1}, Z)


def assess(y):
    return assess_importance(Folds.single(HEAD, fl.Sample(Z, y), fl.Sample(Z, y)))


def test_a_stored_assessment_reads_as_plain_findings(tmp_path, monkeypatch):
    monkeypatch.setattr("fusionlens.attribution.assessment._COMPARED_VALUES", 1200)
    y = HEAD.logits(Z)[:, 0] + normal(1, 900, 1)[0] > 0
    records.save(assess(y), tmp_path)
    result = records.load(ImportanceAssessment, tmp_path)
    assert list(result.shares) == ["reliance", "gradient", "permutation", "lime", "shap", "average"]
    assert result.default.table.equals(fl.importance(HEAD, Z, y).table)
    assert result.rmse.at["lime", "shap"] == pytest.approx(np.std(result.shares["lime"] - result.shares["shap"]))
    assert result.cosine.min().min() > 0.95 and result.compared_rows in (300, 301)

    report = Report("Audit", [importance_chapter(result, {"<scan>": 0.75, "age": 0.25, "sex": 0})])
    (finding,) = report.findings
    assert "relies most on <scan>" in finding.text and "Shuffling sex does no measurable harm" in finding.text
    assert report.summary["importance"]["<scan>"] == pytest.approx(0.75, abs=0.05)
    assert "<scan>" not in report.html() + result.default._repr_html_()


def test_a_useless_model_s_shares_are_unsettled():
    (finding,) = importance_chapter(assess(np.arange(900) % 2)).findings
    assert finding.unsettled and "relies most" not in finding.text
