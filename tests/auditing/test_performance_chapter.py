from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from fusionlens.auditing.questions.performance import _confusion_figure, _findings
from fusionlens.auditing.threshold_blocks import threshold_blocks
from fusionlens.head import Folds, PredictionColumn, Sample
from fusionlens.performance.discrimination import measure_performance
from fusionlens.report.blocks import Note


def warnings_for(strength, classes=2, rows=400, seed=0, order=slice(None)):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    sample = Sample(softmax(strength * np.eye(classes)[y] + rng.normal(size=(rows, classes)), 1)[:, order], y)
    performance = measure_performance(Folds.single(PredictionColumn(classes=classes), sample, sample))
    return " ".join(finding.text for finding in _findings(performance, tuple("abc"[:classes])) if finding.warning)


@pytest.mark.parametrize(("classes", "rows"), [(2, 400), (3, 400), (2, 36)])
def test_an_auroc_clearly_below_a_half_suggests_swapped_labels(classes, rows):
    text = warnings_for(-1.5, classes, rows)
    assert "swapped labels or the wrong output" in text and "cannot be told from chance" not in text


def test_a_useless_model_is_seldom_called_reversed_and_a_good_one_never():
    texts = [warnings_for(0, seed=seed) for seed in range(20)]
    assert sum("swapped" in text for text in texts) <= 2
    assert sum("cannot be told from chance" in text for text in texts) >= 17
    assert warnings_for(1.5) == ""


def test_two_swapped_classes_of_three_are_named():
    text = warnings_for(2, classes=3, order=[0, 2, 1])
    assert "“b” and “c” is clearly below 0.5" in text and "cannot be told from chance" not in text
    assert warnings_for(2, classes=3) == ""


def performance_at(threshold):
    rng = np.random.default_rng(0)
    risk = rng.uniform(0.05, 0.45, 1000)
    sample = Sample(risk, rng.random(1000) < risk)
    return measure_performance(Folds.single(PredictionColumn(threshold=threshold), sample, sample))


@pytest.mark.parametrize(("threshold", "whom"), [(0.5, ["nobody"]), (0.01, ["everybody"]), (0.25, [])])
def test_a_threshold_that_decides_nothing_is_a_warning(threshold, whom):
    warnings = [finding.text for finding in _findings(performance_at(threshold), ("a", "b")) if finding.warning]
    assert [text.split("flags ")[1].split(",")[0] for text in warnings] == whom


def test_a_round_threshold_that_clearly_beats_those_in_use_is_named():
    plain = performance_at(0.2)
    by_pattern = replace(plain, metrics=plain.metrics | {"specificity": (0.2, 0.17, 0.23)})
    notes = [[block for block in threshold_blocks(one) if isinstance(block, Note)] for one in (plain, by_pattern)]
    assert not notes[0] and "One threshold of 20% for everyone" in notes[1][0].text


def test_long_class_names_do_not_overlap_under_the_confusion_matrix():
    names = ("Discharged home without any complication in a month", "Unplanned_intensive_care_admission_or_death")
    fig = _confusion_figure(np.array([[80, 20], [10, 30]]), names)
    fig.draw_without_rendering()
    left, right = (label.get_window_extent() for label in fig.axes[0].get_xticklabels())
    assert left.x1 < right.x0 and right.x1 < fig.bbox.x1
