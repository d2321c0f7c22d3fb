import numpy as np
import pytest
from scipy.stats import binomtest

from fusionlens.stats.calibration import calibration
from fusionlens.stats.estimates import area_under_roc, difference, measure, rate
from fusionlens.stats.metrics import predict
from fusionlens.stats.ranks import placements
from fusionlens.stats.resampling import interval, patient_weights
from tests.weighted_metrics import METRICS, auroc


@pytest.mark.parametrize("hits", [0, 1, 170, 200])
def test_a_rate_of_independent_rows_has_wilsons_interval(hits):
    result = rate(np.arange(200) < hits, np.arange(200))
    assert (result.low, result.high) == pytest.approx(binomtest(hits, 200).proportion_ci(method="wilson"), abs=3e-4)


@pytest.mark.parametrize("width", [1, 3])
def test_intervals_are_those_of_resampling_patients(width):
    rng, patients = np.random.default_rng(0), np.arange(400).repeat(3)
    y = rng.integers(max(width, 2), size=400)[patients]
    signal = (y[:, None] - 0.5) if width == 1 else np.eye(3)[y]
    logits = signal + rng.normal(size=(400, width))[patients] + 0.3 * rng.normal(size=(1200, width))
    weights = patient_weights(patients, 1000)
    for name, result in measure(logits, y, patients, predict(logits)).items():
        assert result.triple == pytest.approx(interval(METRICS[name](logits, y, weights, 0.5)), abs=0.008), name
    worse = logits + 0.7 * rng.normal(size=logits.shape)
    fall = difference(area_under_roc(logits, y, patients), area_under_roc(worse, y, patients))
    assert fall.triple == pytest.approx(interval(auroc(logits, y, weights, 0) - auroc(worse, y, weights, 0)), abs=0.004)


def test_a_perfect_model_keeps_a_width_that_counts_patients():
    y = np.arange(50) // 25
    logits = (y[:, None] - 0.5) * np.arange(1, 51)[:, None]
    apart, together = (measure(logits, y, np.arange(50) // each, y) for each in (1, 5))
    for name in METRICS:
        assert together[name].low < apart[name].low < 0.95 < apart[name].value == apart[name].high == 1


@pytest.mark.parametrize(("offset", "holds"), [(0, True), (0.12, False)])
def test_the_interval_of_a_calibration_error_holds_the_true_error(offset, holds):
    rng, result = np.random.default_rng(0), []
    for _ in range(40):
        forecast = rng.uniform(0.1, 0.8, 4000)
        result.append(calibration(forecast, rng.random(4000) < forecast + offset, np.arange(4000)))
    assert np.mean([one.low <= offset <= one.high for one in result]) >= 0.85
    assert np.mean([one.holds is holds for one in result]) >= 0.85


def test_few_rows_cannot_confirm_calibration():
    assert calibration(np.full(30, 0.5), np.arange(30) < 15, np.arange(30)).holds is None


@pytest.mark.parametrize("decimals", [0, 6], ids=["ties", "no ties"])
def test_placements_count_the_pairs_that_are_ranked_rightly(decimals):
    rng = np.random.default_rng(0)
    score, positive = rng.normal(size=60).round(decimals), rng.random(60) < 0.3
    rightly = (np.sign(score[positive, None] - score[~positive]) + 1) / 2
    assert placements(score, positive)[positive].tolist() == rightly.sum(1).tolist()
    assert placements(score, positive)[~positive].tolist() == rightly.sum(0).tolist()
