import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn import metrics

from fusionlens.performance.threshold_table import flag_measures, threshold_table
from fusionlens.stats.population import Population
from tests.simulated_wards import covered, draw


def test_every_measure_equals_scikit_learn_s():
    score, y, patients = draw(np.random.default_rng(0), 200, rows_each=2)
    risk = expit(score - 2).round(2).clip(0.01, 0.99)  # many lie exactly on a threshold
    weights = np.where(y == 1, 0.03 / y.mean(), 0.97 / (1 - y.mean()))
    table = threshold_table(logit(risk), Population(y, patients, stated=0.03))
    assert len(table) >= 8
    for line in table[table["false_positives"] * table["false_negatives"] > 0][::2].to_dict("records"):
        flagged = risk >= line["threshold"]
        counts = ["true_negatives", "false_positives", "false_negatives", "true_positives"]
        expected = dict(zip(counts, metrics.confusion_matrix(y, flagged).ravel(), strict=True))
        expected["lr_positive"], expected["lr_negative"] = metrics.class_likelihood_ratios(y, flagged)
        expected["accuracy"] = metrics.accuracy_score(y, flagged)
        for name, beta in (("f1", 1), ("f_half", 0.5), ("f2", 2)):
            expected[name] = metrics.fbeta_score(y, flagged, beta=beta)
        for end, weight in (("", None), ("_at_prevalence", weights)):
            (npv, ppv), recalls, _, _ = metrics.precision_recall_fscore_support(y, flagged, sample_weight=weight)
            shares = {"ppv": ppv, "npv": npv, "flag_rate": np.average(flagged, weights=weight)}
            shares |= {"needed_to_evaluate": 1 / ppv, "needed_to_treat": 3 / ppv}
            expected |= {name + end: value for name, value in shares.items()}
        expected["specificity"], expected["sensitivity"] = recalls
        assert {name: line[name] for name in expected} == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("rows_each", [1, 4])
def test_the_intervals_of_thresholds_and_zones_cover(rows_each):
    rng = np.random.default_rng(0)
    coverage = pd.DataFrame([covered(rng, 250, rows_each) for _ in range(120)]).mean()
    assert coverage.min() > 0.88 and 0.93 < coverage.mean() < 0.975


@pytest.mark.parametrize("flagged", [np.zeros(40, bool), np.ones(40, bool), np.arange(40) < 10, np.arange(40) >= 10])
def test_flagging_none_all_or_exactly_a_class_gives_ordered_intervals(flagged):
    measures = flag_measures(flagged, Population((np.arange(40) < 10).astype(int), np.arange(40), stated=0.01))
    for name, (value, low, high) in measures.items():
        assert np.isnan(value) or (low <= value <= high and low < high), name


def test_outputs_that_are_bunched_get_finer_thresholds():
    score, y, patients = draw(np.random.default_rng(0), 300)
    table = threshold_table(0.05 * score + 0.1, Population(y, patients))
    assert np.diff([1, *table["flag_rate"], 0]).min() >= -0.3
