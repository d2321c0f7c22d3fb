"""The calibration of a model's own output, against scikit-learn, root finding and planted faults."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss

from benchmarks.bench_clinical_measures import Cohort, coverage, draw, warning_rate
from fusionlens.auditing.questions.calibration import calibration_chapter
from fusionlens.head import PredictionColumn
from fusionlens.performance.calibration import measure_calibration

LOG_ODDS, Y, PATIENTS = draw(Cohort(4000, -1.5), np.random.default_rng(0))


def judged(risk, y=Y, prevalence=None):
    return measure_calibration(PredictionColumn().logits(risk[:, None]), y, np.arange(len(y)), prevalence)


@pytest.mark.parametrize("prevalence", [None, 0.05])
def test_each_measure_equals_its_oracle(prevalence):
    log_odds = 1.4 * LOG_ODDS - 0.3
    risk = expit(log_odds)
    share = prevalence or Y.mean()
    weights = np.where(Y, share / Y.mean(), (1 - share) / (1 - Y.mean()))
    fit = LogisticRegression(C=np.inf, tol=1e-10).fit(log_odds[:, None], Y, weights)
    expected = {
        "observed_over_expected": weights @ Y / (weights @ risk),
        "intercept": brentq(lambda shift: weights @ (Y - expit(log_odds + shift)), -5, 5),
        "slope": fit.coef_.item(),
        "brier": brier_score_loss(Y, risk, sample_weight=weights),
    }
    line = judged(risk, prevalence=prevalence).table.loc[1]
    assert line[list(expected)].to_dict() == pytest.approx(expected, abs=1e-6)


def test_a_quarter_more_cases_is_found_and_a_calibrated_model_rarely_is():
    assert warning_rate(Cohort(1000, -1.5), 1.25, 30) >= 0.9
    assert warning_rate(Cohort(100, -1.5, rows_each=4), 1, 60) <= 0.1
    (finding,) = calibration_chapter(judged(expit(LOG_ODDS) / 1.25), ("well", "ill")).findings
    assert finding.warning == "miscalibrated" and "too low, with 1.2" in finding.text


def test_an_all_clear_takes_enough_patients_and_says_how_many():
    assert judged(expit(LOG_ODDS)).holds is True
    few = judged(expit(LOG_ODDS[:150]), Y[:150])
    (finding,) = calibration_chapter(few, ("well", "ill")).findings
    assert few.holds is None and few.patients_to_tell > 150
    assert finding.unsettled and finding.text.endswith("more patients are needed.")


def test_errors_that_cancel_in_the_ratio_and_the_slope_show_in_the_curve():
    rng = np.random.default_rng(0)
    risk = rng.uniform(0.05, 0.95, 8000)
    y = rng.random(8000) < expit(logit(risk) + 0.7 * np.cos(np.pi * (risk - 0.5) / 0.45))
    assert judged(risk, y).faults == {1: ("curve",)}


def test_a_stated_prevalence_undoes_an_enriched_sample():
    kept = Y | (np.arange(len(Y)) % 4 == 0)
    assert judged(expit(LOG_ODDS[kept]), Y[kept]).holds is False
    assert judged(expit(LOG_ODDS[kept]), Y[kept], prevalence=Y.mean()).holds is True


def test_risks_that_were_rounded_to_0_or_1_are_no_fault_but_false_certainty_is():
    rng = np.random.default_rng(0)
    risk = expit(rng.normal(-1, 4, 6000))
    y = rng.random(6000) < risk
    rounded = judged(risk.round(2), y)
    assert rounded.has_certainties and rounded.holds is True
    assert "slope" in judged(risk.round(), y).faults[1]
    (finding,) = calibration_chapter(judged(0 * risk, y), ("well", "ill")).findings
    assert finding.warning and "are all 0" in finding.text


def test_the_curve_ends_short_of_the_most_extreme_patients():
    risk = expit(LOG_ODDS[:200])
    curve = judged(risk, Y[:200]).curves[1]
    assert min((risk < curve["risk"].min()).sum(), (risk > curve["risk"].max()).sum()) >= 11


def test_intervals_cover_with_several_rows_a_patient():
    shares = coverage(Cohort(150, -1.5, rows_each=4), repeats=100, truth_rows=100_000)
    assert min(shares.values()) >= 0.88 and np.mean(list(shares.values())) <= 0.98


def test_one_case_proves_no_wrong_slope():
    rng = np.random.default_rng(0)
    answers = [judged(expit(rng.normal(-5, 0.3, 150)), np.arange(150) == 0) for _ in range(20)]
    assert all(answer.holds is None and answer.table["brier_low"].item() >= 0 for answer in answers)
