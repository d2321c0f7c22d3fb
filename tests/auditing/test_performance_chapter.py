import numpy as np
import pytest
from scipy.special import softmax

from fusionlens.auditing.questions.performance import _findings
from fusionlens.head import Folds, PredictionColumn, Sample
from fusionlens.performance.discrimination import measure_performance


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
