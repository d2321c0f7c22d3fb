import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import roc_curve

from fusionlens.stats.roc import roc_band


@pytest.mark.parametrize("decimals", [0, 8])
def test_the_curve_is_scikit_learns_with_and_without_ties(decimals):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=5000)
    score = rng.normal(y).round(decimals)
    curve = roc_band(score, y, np.arange(5000))
    expected = np.interp(curve["false_positives"], *roc_curve(y, score)[:2])
    np.testing.assert_allclose(curve["sensitivity"], expected, atol=0.003)


def test_copies_of_a_patient_do_not_narrow_the_band():
    y = np.arange(60) % 2
    score = np.random.default_rng(0).normal(y)
    once, copied = (roc_band(*(np.repeat(part, copies) for part in (score, y, np.arange(60)))) for copies in (1, 50))
    assert (once["high"] - once["low"]).max() > 0.3
    np.testing.assert_allclose(copied, once, atol=1e-6)


def test_a_perfect_curve_keeps_a_band_that_counts_the_cases():
    y = np.arange(60) >= 40
    curve = roc_band(np.arange(60.0), y, np.arange(60))
    assert curve["low"].iloc[1:-1].to_numpy() == pytest.approx(binomtest(20, 20).proportion_ci(method="wilson").low)
    assert curve.iloc[-1].tolist() == [1, 1, 1, 1]
