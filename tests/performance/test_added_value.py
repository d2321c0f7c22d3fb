"""The model against other scores, by brute force."""

import numpy as np
import pytest
from scipy.special import expit

from benchmarks.bench_clinical_measures import Cohort, draw
from fusionlens.performance.added_value import Judged, compare_with_score

RNG = np.random.default_rng(0)
LOG_ODDS, Y, PATIENTS = draw(Cohort(400, -1), RNG)
MODEL = Judged(Y, PATIENTS, LOG_ODDS, LOG_ODDS, np.log(0.25) <= LOG_ODDS, threshold=0.2)
NOISY = LOG_ODDS + RNG.normal(size=400)


def test_a_score_of_points_with_gaps_that_runs_the_other_way_gets_delong_s_test():
    points = np.where(PATIENTS % 5 == 0, np.nan, (10 - 2 * NOISY).round())
    has = ~np.isnan(points)
    ours, theirs = ((np.sign(score[has & Y, None] - score[has & ~Y]) + 1) / 2 for score in (LOG_ODDS, -points))
    gaps = ours - theirs
    variance = gaps.mean(1).var(ddof=1) / len(gaps) + gaps.mean(0).var(ddof=1) / gaps.shape[1]
    line = compare_with_score(MODEL, points)
    expected = {"auroc": theirs.mean(), "gain": gaps.mean(), "z": gaps.mean() / variance**0.5, "patients": 320}
    assert {key: line[key] for key in expected} == pytest.approx(expected)
    assert line["reversed"] and line["reading"] == "converted" and line["brier"] < Y.var()


def test_another_model_s_risks_are_taken_as_they_are():
    risk = expit(NOISY)
    line = compare_with_score(MODEL, risk)
    assert line["brier_gain"] == pytest.approx(np.mean((Y - risk) ** 2 - (Y - expit(LOG_ODDS)) ** 2))
    extra_flags = MODEL.predictions.astype(int) - (risk >= 0.2)
    assert line["net_benefit_gain"] == pytest.approx(np.mean(extra_flags * np.where(Y, 1, -0.25)))
    assert np.isnan(compare_with_score(MODEL, risk.round())["brier"])


def test_nothing_is_told_of_a_small_group_with_or_without_the_score():
    assert np.isnan(compare_with_score(MODEL, np.where(PATIENTS < 10, NOISY, np.nan))["auroc"])
    nearly_all = compare_with_score(MODEL, np.where(PATIENTS < 3, np.nan, NOISY))
    assert np.isnan(nearly_all["patients"]) and nearly_all["gain"] > 0
