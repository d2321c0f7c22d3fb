import html
import re
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from fusionlens.simulation.icu import DRIVERS
from fusionlens.workflows.ava.candidates import NOISE, with_decoys
from fusionlens.workflows.ava.growth import stages_of
from fusionlens.workflows.ava.performance import _average_precision, folds_of
from fusionlens.workflows.ava.verdict import verdict


def test_six_networks_stand_beside_their_baselines(simulated):
    candidates, cohort = simulated.candidates, simulated.cohort
    shapes = {(len(model.settings.hidden), model.settings.activation) for model in candidates.models.values()}
    assert shapes == {(depth, activation) for depth in (1, 2, 3) for activation in ("relu", "sigmoid")}
    final, test = stages_of(cohort, candidates)[-1], cohort.rows_of("test")
    best = candidates.performance.loc[candidates.best]
    assert best["auroc"] == pytest.approx(roc_auc_score(final.y[test], final.risk[test]))
    assert best["auprc"] == pytest.approx(average_precision_score(final.y[test], final.risk[test]))
    assert best["crossed"] > 0.8 > candidates.performance.loc["SAPS II score", "crossed"]
    assert best["gap"] == pytest.approx(best["crossed"] - candidates.performance.loc["gradient boosting", "crossed"])


def test_auprc_is_scikit_learns_under_ties_and_weights():
    rng = np.random.default_rng(0)
    score, y, weights = rng.integers(8, size=40), rng.integers(2, size=40), rng.integers(3, size=(10, 40))
    weights[:, score == 7] = 0
    expected = [average_precision_score(y, score, sample_weight=row) for row in weights]
    np.testing.assert_allclose(_average_precision(score, y, np.vstack([weights, 1 - y])), [*expected, np.nan])


def test_folds_test_each_patient_once_and_keep_their_rows_together(simulated):
    table = simulated.cohort.table
    cohort = replace(simulated.cohort, table=table.assign(patient=table.index // 2))
    folds = folds_of(cohort, 5, 0)
    assert sorted(np.concatenate([fold.rows_of("test") for fold in folds])) == list(table.index)
    assert all(fold.table.groupby("patient")["split"].nunique().max() == 1 for fold in folds)
    assert folds_of(cohort.take(np.arange(8)), 5, 0) == []


def test_the_explanations_find_the_true_drivers_and_not_the_noise(simulated):
    comparison = simulated.comparison
    assert len(set(comparison.gold) & set(DRIVERS)) >= 4
    scores = comparison.scores.query("model == 'all six'").set_index("method")
    assert scores.loc["random", "recall"] == pytest.approx(5 / 17, abs=0.05)
    assert (scores.drop("random")["recall_low"] > 0.5).all()
    assert (scores.drop("random")["faithfulness"] > 2 * scores.loc["random", "faithfulness"]).all()
    assert comparison.decoys["rank"].min() > len(DRIVERS) + 2
    np.testing.assert_allclose(comparison.method_ranks.sum(), 1)


def test_the_noise_is_unrelated_to_every_feature(simulated):
    numbers = with_decoys(simulated.cohort, 0).table.select_dtypes("number")
    assert numbers.corr()[NOISE].drop(NOISE).abs().max() < 0.12


def test_relative_anchors_are_near_and_raw_ones_are_not(simulated):
    nearness = simulated.comparison.anchors["nearness"]
    assert nearness["relative"] > 0.9 > nearness["raw"]


def test_regions_become_known_as_the_training_set_grows(simulated):
    stages = simulated.growth.stages
    assert list(stages.index) == ["150", "300", "600", "1200"]
    assert (np.diff(stages["uncharted"]) < 0).all()
    assert stages["uncharted"].iloc[-1] == pytest.approx(0.1, abs=0.07)
    totals = simulated.growth.consensus.sum()  # five for each patient, less what is withheld
    assert totals.between(4.5, 5 + 1e-9).all()


@pytest.mark.parametrize(
    ("gain", "enough", "answer", "words"),
    [
        (0.02, True, "better", "beat plain SHAP and IG"),
        (0.012, True, "undecided", "did not clearly beat"),  # clear for one comparison, not for the best of six
        (-0.02, True, "worse", "did worse"),
        (0.02, False, "undecided", "Too few patients"),
    ],
)
def test_the_verdict_follows_the_evidence(simulated, gain, enough, answer, words):
    gains = simulated.comparison.gains.assign(recall=gain, recall_low=gain - 0.01, recall_high=gain + 0.01)
    found = verdict(replace(simulated.comparison, gains=gains), enough=enough)
    assert (found.recall, words in found.text) == (answer, True)
    assert ("are better at pointing" in found.plain_text) == (answer == "better")


def test_the_first_screen_is_in_a_clinician_s_words_and_the_chapters_keep_the_methods(simulated):
    first_screen = " ".join(simulated.report.summary["findings"])
    assert not re.search(r"SHAP|\bIG\b|ReLU|sigmoid|[Aa]ggregat|[Aa]nchor|\bcall|faithful|recall|_", first_screen)
    assert verdict(simulated.comparison, enough=True).text in html.unescape(simulated.report.html())


def test_the_report_holds_aggregates_only(simulated):
    page, summary = simulated.report.html(), simulated.report.summary
    assert "Simulated data" in page
    assert "simulated-0" not in page + str(summary)
    assert "too few to conclude" not in page
    assert summary["cohort"]["patients"] == 2000
    assert summary["model"]["auroc"] > 0.75
    assert max(summary["importance"], key=summary["importance"].get) in DRIVERS


@pytest.mark.parametrize("demo", ["mimic_iii_demo", "mimic_iv_demo"])
def test_the_demos_are_too_small_to_conclude_anything(run_ava, real_data, demo):
    run = run_ava(source=real_data / demo, training={"max_epochs": 3}, pipelines={"sepsis_ava": {"folds": 0}})
    findings = run.report.summary["findings"]
    assert "100 patients are too few to conclude anything" in findings[0]
    assert "do not time the onset" in findings[1]
    assert NOISE in set(run.comparison.decoys["input"])
    page = run.report.html()
    assert not any(stay in page for stay in run.cohort.table["id"])
