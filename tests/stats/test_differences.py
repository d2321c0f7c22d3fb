import numpy as np
import pytest
from scipy.stats import ttest_rel

from benchmarks.bench_paired_coverage import COHORTS, MODELS, Cohort, Models, coverage, differences, draw
from fusionlens.stats.estimates import Z, area_under_roc, difference, mean, measure, rate
from fusionlens.stats.metrics import predict
from fusionlens.stats.resampling import interval, patient_weights
from tests.weighted_metrics import auroc


@pytest.mark.parametrize("class_sizes", [(6, 20), (10, 8, 6)])
@pytest.mark.parametrize("true_auroc", [0.7, 1 - 1e-9])
def test_identical_predictions_differ_by_exactly_nothing(class_sizes, true_auroc):
    logits, y, patients = draw(Cohort(class_sizes, 2), Models((true_auroc,) * 2, 1), np.random.default_rng(0))
    for name, change in differences(logits, y, patients).items():
        assert change.triple == (0, 0, 0), name


@pytest.mark.parametrize("cohort", [Cohort((35, 35)), Cohort((55, 15)), Cohort((35, 35), 3), Cohort((30, 20, 20))])
@pytest.mark.parametrize("models", [Models((0.9, 0.9), 0.998), Models((0.85, 0.75), 0.7)], ids=["ignored", "needed"])
def test_a_loss_in_a_small_cohort_is_about_as_certain_as_a_paired_bootstrap_says(cohort, models):
    rng = np.random.default_rng(0)
    ratios = []
    for _ in range(5):
        (first, second), y, patients = draw(cohort, models, rng)
        weights = patient_weights(patients, 400)
        value, low, high = interval(auroc(first, y, weights, 0) - auroc(second, y, weights, 0))
        loss = difference(area_under_roc(first, y, patients), area_under_roc(second, y, patients))
        assert loss.value == pytest.approx(value, abs=1e-6)
        ratios.append((loss.high - loss.low) / (high - low))
    assert 0.9 < np.mean(ratios) < 1.3


def test_a_large_cohort_gets_delongs_interval():
    logits, y, patients = draw(Cohort((900, 600)), MODELS["unlike"], np.random.default_rng(0))
    first, second = (scores[y == 1] > scores[y == 0].T for scores in logits)  # (cases, controls)
    gains = first.astype(float) - second
    margin = Z * np.sqrt(gains.mean(1).var(ddof=1) / 600 + gains.mean(0).var(ddof=1) / 900)
    expected = gains.mean() + np.array([0, -margin, margin])
    assert differences(logits, y, patients)["AUROC"].triple == pytest.approx(expected, abs=0.03 * margin)


def test_means_without_skew_get_students_paired_interval():
    rng = np.random.default_rng(0)
    before = rng.exponential(size=12)
    after = before + 0.3 + np.outer([-1, 1], rng.normal(size=6)).ravel()
    change = difference(mean(after, np.arange(12)), mean(before, np.arange(12)))
    assert (change.low, change.high) == pytest.approx(ttest_rel(after, before).confidence_interval())


@pytest.mark.parametrize("copies", [1, 5])
def test_one_discordant_patient_proves_no_difference(copies):
    patients = np.arange(40).repeat(copies)
    change = difference(rate(patients >= 0, patients), rate(patients >= 1, patients))
    assert -0.06 < change.low < -0.02
    assert 0.08 < change.high < 0.15


def test_two_perfect_models_may_differ_as_far_as_their_rankings_do():
    y = np.arange(40) // 20
    patients = np.arange(40)
    noise = np.random.default_rng(0).normal(size=(2, 40, 1))
    perfect = area_under_roc(20 * y[:, None] + noise[0], y, patients)
    alike, unlike = (
        difference(perfect, area_under_roc(20 * y[:, None] + noise[0] + size * noise[1], y, patients))
        for size in (0.1, 3)
    )
    assert unlike.low < alike.low < alike.value == unlike.value == 0 < alike.high < unlike.high < 0.05


def test_sensitivities_may_differ_where_only_controls_were_predicted_differently():
    y = np.arange(40) // 20
    patients = np.arange(40)
    first, second = (measure(logits, y, patients, predict(logits)) for logits in (patients[:, None] - [[[15]], [[18]]]))
    change = difference(first["sensitivity"], second["sensitivity"])
    assert change.low < -0.05 < change.value == 0 < 0.05 < change.high


def test_the_lead_over_chance_has_the_interval_of_the_auroc():
    (logits, _), y, patients = draw(Cohort((20, 10)), MODELS["one nearly perfect"], np.random.default_rng(0))
    model = area_under_roc(logits, y, patients)
    lead = difference(model, area_under_roc(0 * logits, y, patients))
    assert lead.triple == pytest.approx(np.array(model.triple) - 0.5)


def test_what_could_not_be_measured_has_no_difference():
    nobody = rate(np.ones(5, bool), np.arange(5), among=np.zeros(5, bool))
    assert np.isnan(difference(nobody, nobody).triple).all()


@pytest.mark.parametrize(
    ("cohort", "models"),
    [
        ("30 patients with four rows each", "alike"),
        ("300 patients, 10% cases", "one nearly perfect"),
        ("90 patients in three classes", "unlike"),
    ],
)
def test_paired_intervals_cover_the_truth_and_are_not_much_wider_than_that_needs(cohort, models):
    for name, (share, width) in coverage(COHORTS[cohort], MODELS[models], 200, truth_rows=100_000).items():
        assert share >= 0.9, name
        assert width < (1.25 if name in ("AUROC", "Brier score") else 1.5), name  # rates move in steps of a row
