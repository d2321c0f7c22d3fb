"""Average precision against scikit-learn and the jackknife, and histograms that hide small groups."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score

from benchmarks.bench_clinical_measures import Cohort, draw
from fusionlens.performance.separation import average_precision, measure_separation, risk_histograms
from fusionlens.stats.population import Population

LOG_ODDS, Y, PATIENTS = draw(Cohort(300, -1, rows_each=2), np.random.default_rng(0))


@pytest.mark.parametrize("prevalence", [None, 0.05])
def test_average_precision_equals_scikit_learn_s_with_ties(prevalence):
    share = prevalence or Y.mean()
    weights = np.where(Y, share / Y.mean(), (1 - share) / (1 - Y.mean()))
    answer = measure_separation(LOG_ODDS.round(1)[:, None], Y.astype(int), PATIENTS, prevalence)
    assert answer.average_precision[0] == pytest.approx(
        average_precision_score(Y, LOG_ODDS.round(1), sample_weight=weights)
    )


def test_its_error_is_that_of_leaving_out_each_patient():
    kept = [patient != PATIENTS for patient in range(300)]
    values = [average_precision(LOG_ODDS[rows], Population(Y[rows], PATIENTS[rows])).value for rows in kept]
    influence = average_precision(LOG_ODDS, Population(Y, PATIENTS)).influence
    assert np.linalg.norm(influence) == pytest.approx(np.std(values) * 299**0.5, rel=0.05)


def test_with_three_classes_it_is_their_mean():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(300, 3))
    y = (logits + rng.gumbel(size=(300, 3))).argmax(1)
    shares = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    value = measure_separation(logits, y, np.arange(300)).average_precision[0]
    assert value == pytest.approx(average_precision_score(np.eye(3)[y], shares))


def test_no_bar_describes_a_small_group():
    risk = expit(LOG_ODDS)
    for label, bars in risk_histograms(risk, Y.astype(int), PATIENTS).items():
        assert len(bars) > 4
        for bar in bars.itertuples():
            within = (label == Y) & (risk >= bar.start) & (risk < bar.end)
            assert len(set(PATIENTS[within])) not in range(1, 11)
            assert bar.share == pytest.approx(within.sum() / (label == Y).sum())
    assert list(risk_histograms(risk, (PATIENTS < 10).astype(int), PATIENTS)) == [0]
