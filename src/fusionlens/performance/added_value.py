"""The model against a clinical score or another model's predictions, paired on the rows that have both."""

from dataclasses import dataclass
from math import nan, sqrt
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from fusionlens import privacy
from fusionlens.performance.utility import flags_at, net_benefit, net_benefit_gain
from fusionlens.stats.estimates import Estimate, area_under_roc, difference
from fusionlens.stats.pooling import DEFAULT_FOLDS
from fusionlens.stats.population import Population
from fusionlens.stats.regression import logistic_regression

# How a score is read for the Brier score and net benefit.
AS_RISK, AS_FLAG, CONVERTED = "risk", "flag", "converted"
_MEASURES = ("auroc", "model_auroc", "gain", "brier", "brier_gain", "net_benefit", "net_benefit_gain")


@dataclass(frozen=True)
class Judged:
    """Patient data: a model with two classes on the rows that judge it. Each array is (rows,).

    Attributes:
        patients: codes from 0.
        log_odds: the model's own output.
        ranking: that output on a scale that all folds share.
        predictions: 1 for each row that the model flags.
        threshold: the probability from which it does so.
        prevalence: the true one, if it was stated.
        widening: the factor on the error of the model's AUROC.
    """

    y: np.ndarray
    patients: np.ndarray
    log_odds: np.ndarray
    ranking: np.ndarray
    predictions: np.ndarray
    threshold: float
    prevalence: float | None = None
    widening: float = 1


def compare_with_score(model: Judged, score: np.ndarray) -> dict[str, Any]:
    """One row of a table on `score` (rows,), which is NaN for a gap. Each gain is positive where the model is better.

    Returns:
        With `_low` and `_high` each: the score's `auroc`, `brier` and `net_benefit`, the `model_auroc`, and the
        model's `gain` in AUROC, `brier_gain` and `net_benefit_gain`. All are NaN if only a small group, or one class,
        has the score. Also DeLong's `z`; the `patients` with a score, unless they or the others are a small group;
        whether it is `reversed`, so that lower is worse; and its `reading` as a risk.

    Example:
        >>> y = np.arange(40) >= 20
        >>> output = np.linspace(-2, 2, 40)
        >>> line = compare_with_score(Judged(y, np.arange(40), output, output, output > 0, 0.5), -np.arange(40.0))
        >>> line["auroc"], line["gain"], line["reversed"]
        (1.0, 0.0, True)
    """
    has_score = ~np.isnan(score)
    score = score[has_score]
    y = model.y[has_score].astype(int)
    patients = pd.factorize(model.patients[has_score])[0]
    population = Population(y, patients, model.prevalence)
    may_count = privacy.may_count(has_score, model.patients)
    line: dict[str, Any] = {f"{name}{end}": nan for name in _MEASURES for end in ("", "_low", "_high")}
    line |= {"z": nan, "patients": population.patient_count if may_count else nan, "reversed": False, "reading": ""}
    if population.patient_count < privacy.SMALLEST_GROUP or not population.rarest_patients:
        return line

    is_reversed = area_under_roc(score[:, None], y, patients).value < 0.5
    auroc = area_under_roc((-score if is_reversed else score)[:, None], y, patients)
    model_auroc = area_under_roc(model.ranking[has_score, None], y, patients).widened(model.widening)
    gain = difference(model_auroc, auroc)
    error = sqrt(gain.influence @ gain.influence)
    measures = {"auroc": auroc, "model_auroc": model_auroc, "gain": gain}

    reading = CONVERTED
    if not is_reversed and score.min() >= 0 and score.max() <= 1:
        reading = AS_FLAG if np.isin(score, (0, 1)).all() else AS_RISK
    risk = _converted(score, population) if reading == CONVERTED else score
    if not np.isnan(risk).any():
        flagged = flags_at(risk, model.threshold)
        measures["net_benefit"] = net_benefit(flagged, population, model.threshold)
        measures["net_benefit_gain"] = net_benefit_gain(
            model.predictions[has_score], flagged, population, model.threshold
        )
        if reading != AS_FLAG:
            measures |= _brier_scores(expit(model.log_odds[has_score].astype(np.float64)), risk, population)
    for name, measure in measures.items():
        line |= measure.columns(name)
    return line | {"z": gain.value / error if error else nan, "reversed": bool(is_reversed), "reading": reading}


def _brier_scores(model_risk: np.ndarray, risk: np.ndarray, population: Population) -> dict[str, Estimate]:
    errors = (population.is_case - risk) ** 2
    model_errors = (population.is_case - model_risk) ** 2
    return {"brier": population.mean(errors), "brier_gain": population.mean(errors - model_errors)}


def _converted(score: np.ndarray, population: Population) -> np.ndarray:
    """Each row's risk, from logistic regression on the score in the other folds of patients. NaN if that fails."""
    finite = score[np.isfinite(score)]
    if not len(finite):
        return np.full(len(score), nan)
    bounded = score.clip(*np.quantile(finite, [0.005, 0.995]))
    design = np.column_stack([np.ones(len(score)), (bounded - bounded.mean()) / (bounded.std() or 1)])
    # Patients are dealt out with the cases together, so that every fold has its share of them.
    has_case = np.bincount(population.patients, population.is_case) > 0
    fold_of_row = (np.argsort(has_case, kind="stable").argsort() % DEFAULT_FOLDS)[population.patients]
    risk = np.empty(len(score))
    for fold in range(DEFAULT_FOLDS):
        others = fold_of_row != fold
        rows = Population(population.y[others], population.patients[others], population.stated)
        fit = logistic_regression(design[others], rows, penalty=np.array([0, 1e-3]))
        risk[~others] = expit(design[~others] @ fit.coefficients)
    return risk
