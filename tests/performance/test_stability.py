from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

import fusionlens as fl
from fusionlens.auditing.questions.stability import stability_chapter
from fusionlens.head import Fold, Folds, PredictionColumn
from fusionlens.performance.stability import measure_stability

THIRDS = np.split(np.random.default_rng(0).permutation(900), 3)


def refits(outputs, y):
    """`outputs` has each model's log-odds for every row. Model k tests third k, and validates on the one before."""
    members = []
    for k, output in enumerate(outputs):
        validation, test = THIRDS[k - 1], THIRDS[k]
        samples = [fl.Sample(output[rows], y[rows]) for rows in (validation, test)]
        fold = Fold.of(PredictionColumn(output="logits"), *samples)
        members.append(replace(fold, validation_ids=validation, test_ids=test))
    return Folds(tuple(members), members[0])


def patients(seed):
    rng = np.random.default_rng(seed)
    signal = 2 * rng.normal(size=900)
    return signal, signal + rng.logistic(size=900) > 0, rng.normal(size=900)


def test_identical_refits_move_nobody_and_rarely_seem_to_differ():
    results = [measure_stability(refits([signal] * 3, y)) for signal, y, _ in map(patients, range(100))]
    assert sum(stability.differs for stability in results) <= 10
    assert [value for value, _, _ in results[0].risks.values()] == [0, 0, 0]
    assert not stability_chapter(results[0]).findings[0].warning


def test_a_training_that_went_wrong_is_found():
    signal, y, noise = patients(0)
    stability = measure_stability(refits([signal, signal, noise], y))
    meets_third_model = np.concatenate(THIRDS[1:])
    moves = np.abs(expit(signal) - expit(noise))[meets_third_model]
    assert stability.risks["move"][0] == pytest.approx(moves.sum() / 900)
    assert stability.differs and stability.by_fold["stored"].tolist() == [True, False, False]
    (finding,) = stability_chapter(stability).findings
    assert finding.warning and "by more than" in finding.text
