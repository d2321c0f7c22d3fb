"""Net benefit against its definition, and models whose worth is known."""

import numpy as np
import pytest
from scipy.special import expit, logit

from benchmarks.bench_clinical_measures import Cohort, draw
from fusionlens.auditing.questions.benefit import benefit_chapter
from fusionlens.errors import InputError
from fusionlens.performance.decision_curve import Masked, as_span, measure_benefit

LOG_ODDS, Y, PATIENTS = draw(Cohort(2000, -1.5), np.random.default_rng(0))


def judged(log_odds, y=Y, **options):
    flagged = log_odds >= logit(0.2)
    return measure_benefit(log_odds[:, None], y, np.arange(len(y)), predictions=flagged, threshold=0.2, **options)


def by_definition(risk, threshold, prevalence):
    flagged = risk >= threshold
    return prevalence * flagged[Y].mean() - (1 - prevalence) * flagged[~Y].mean() * threshold / (1 - threshold)


@pytest.mark.parametrize("stated", [None, 0.1])
def test_the_curves_and_their_means_follow_the_definition_where_risks_equal_thresholds(stated):
    risk, poorer = expit(LOG_ODDS).round(2).clip(0.01, 0.99), expit(np.roll(LOG_ODDS, 1))
    masked = [Masked("lab", logit(poorer)[:, None], share=0.5)]
    benefit = judged(logit(risk), prevalence=stated, span=(0.055, 0.4), masked=masked)
    thresholds = benefit.curve["threshold"]
    assert thresholds.iloc[[0, 1, -1]].tolist() == [0.055, 0.06, 0.4]
    curve, without, everyone = (
        np.array([by_definition(policy, at, stated or Y.mean()) for at in thresholds])
        for policy in (risk, poorer, np.ones(len(Y)))
    )
    gains = curve - everyone.clip(0)
    assert np.allclose(benefit.curve[["net_benefit", "flag_all", "gain"]].T, [curve, everyone, gains])
    assert np.allclose(benefit.curves_without["lab"], without)
    assert benefit.net_benefit[0] == pytest.approx(by_definition(risk, 0.2, stated or Y.mean()))
    assert benefit.mean_gain[0] == pytest.approx(gains.mean())
    loss = (curve - without).mean()
    assert benefit.without.loc["lab", ["loss", "tests"]].tolist() == [
        pytest.approx(loss),
        pytest.approx(0.5 / loss, 0.05),
    ]


def test_a_useless_model_is_warned_of_and_a_useful_one_is_not():
    rng = np.random.default_rng(0)
    assert [judged(rng.permutation(LOG_ODDS)).helps for _ in range(10)] == [False] * 10
    assert benefit_chapter(judged(rng.permutation(LOG_ODDS))).findings[0].warning == "no_added_value"
    useful = [judged(*draw(Cohort(300, -1.5), rng)[:2]).helps for _ in range(20)]
    assert useful.count(True) >= 18 and False not in useful
    assert benefit_chapter(judged(LOG_ODDS)).findings[0].warning is None


def test_an_input_that_changes_nothing_has_no_loss():
    benefit = judged(LOG_ODDS, masked=[Masked("idle", LOG_ODDS[:, None], share=1)])
    assert benefit.without.loc["idle", ["loss_low", "loss_high"]].tolist() == [0, 0]
    assert benefit_chapter(benefit).findings[1].text.startswith("No single input")


@pytest.mark.parametrize("setting", [(5, 30), (0.3, 0.1), (0, 0.5), 0.2, "01", (0.1, 0.2, 0.3)])
def test_a_wrong_range_is_refused(setting):
    with pytest.raises(InputError, match="benefit_range"):
        as_span(setting)
