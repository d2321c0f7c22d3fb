import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from fusionlens.reliability.curve_fitting import fit_curve
from fusionlens.reliability.logistic import fit_logistic
from fusionlens.stats.resampling import Bootstrap

GRID = np.linspace(-5, 5, 21)


def fitted(truth, rows=2000, each=1, seed=0, **options):
    rng = np.random.default_rng(seed)
    x = rng.normal(0, 3, rows // each).repeat(each)
    events = rng.random(rows // each).repeat(each) < truth(x)
    return x, events, fit_curve(x, events, Bootstrap(np.arange(rows) // each), **options)


def test_firths_fit_of_two_groups_adds_half_a_row_to_each_cell():
    fits = fit_logistic(np.eye(2)[None], np.array([[20.0, 3]]), np.array([[20.0, 10]]), np.full((1, 2), 1e-9))
    assert expit(fits.coefficients[0]) == pytest.approx([20.5 / 21, 3.5 / 11], abs=1e-3)


def test_where_a_line_is_right_the_curve_is_nearly_platt_scaling():
    gaps = []
    for seed in range(10):
        x, events, curve = fitted(lambda x: expit(x / 2 - 1), seed=seed)
        platt = LogisticRegression(C=1e6).fit(x[:, None], events).predict_proba(x[:, None])[:, 1]
        gaps.append(np.abs(curve.band(x)[0] - platt).mean())
    assert np.mean(gaps) < 0.004  # a third of the error that either has on these rows


def test_the_curve_bends_where_labels_are_noisy():
    def truth(x):
        return 0.1 + 0.8 * expit(2 * x)

    assert fitted(truth, 20_000)[2].band(GRID)[0] == pytest.approx(truth(GRID), abs=0.03)


def test_one_bin_gives_the_overall_rate():
    x, events, curve = fitted(lambda x: expit(x + 2), bin_counts=(1,))
    assert curve.band(x)[0] == pytest.approx(events.mean(), abs=0.002)


@pytest.mark.parametrize("each", [1, 5])
def test_the_band_covers_the_truth(each):
    bands = np.array([fitted(expit, 1000, each, seed)[2].band(GRID) for seed in range(100)])
    assert 0.9 <= np.mean((bands[:, 1] <= expit(GRID)) & (expit(GRID) <= bands[:, 2])) <= 0.985
