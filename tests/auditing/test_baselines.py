"""Whether fusion earns its keep, with outputs whose worth is known."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fusionlens.auditing.baselines import Baseline, Baselines
from fusionlens.auditing.questions.baselines import QUESTION, baselines_chapter
from fusionlens.auditing.settings import QuestionSettings
from fusionlens.head import Folds, PredictionColumn, Sample


def study(image_worth, image_weight, patients, seed):
    """The model adds an image's feature to the table's. The rows' labels, both outputs, and the chapter."""
    rng = np.random.default_rng(seed)
    table, image = rng.normal(size=(2, patients))
    y = 1.5 * table + image_worth * image + rng.logistic(size=patients) > 0
    fused = 1.5 * table + image_weight * image
    folds = Folds.single(PredictionColumn(output="logits"), Sample(fused, y), Sample(fused, y))
    simpler = Baselines({"table alone": Baseline(table[:, None], fewer_inputs=True)})
    gains = QUESTION.ask(folds, QuestionSettings(), {"performance": None}, simpler)
    return y, fused, table, gains


def verdicts(*design):
    return [study(*design, seed)[-1].table.at["table alone", "verdict"] for seed in range(100)]


def test_an_image_that_adds_nothing_is_found_and_is_rarely_cleared():
    found = verdicts(0, 0.15, 600)
    assert found.count("as good") + found.count("better") >= 90 and found.count("worse") <= 5
    (finding,) = baselines_chapter(study(0, 0.15, 600, 0)[-1]).findings
    assert finding.warning and finding.text.startswith("A simpler model, the table alone, is")


def test_an_image_that_helps_raises_no_false_alarm():
    assert verdicts(1.2, 1.2, 600).count("worse") >= 98
    y, fused, table, gains = study(1.2, 1.2, 600, 0)
    chapter = baselines_chapter(gains)
    summary = chapter.summary["baselines"]["table alone"]
    assert summary["auroc"] == pytest.approx(roc_auc_score(y, table))
    assert summary["gain"] == pytest.approx(roc_auc_score(y, fused) - roc_auc_score(y, table))
    assert 0 < summary["gain_low"] < summary["gain"] < summary["gain_high"]
    assert not chapter.findings[0].warning and "beats the table alone" in chapter.findings[0].text


def test_few_patients_neither_clear_nor_condemn_a_helpful_image():
    found = verdicts(0.8, 0.8, 60)
    assert found.count("too few patients to tell") >= 70 and found.count("as good") <= 5
