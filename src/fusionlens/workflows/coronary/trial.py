"""Compare the three FFR estimators with the truth, at several levels of measurement noise."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pydantic import Field

from fusionlens import privacy
from fusionlens.cohort import SourceRows
from fusionlens.section import Section
from fusionlens.simulation.coronary.cfd import SolvedCase, simulate
from fusionlens.simulation.coronary.estimators import estimates
from fusionlens.simulation.coronary.physiology import HIGH_RISK_FFR, Case
from fusionlens.simulation.coronary.population import draw_population, references_of
from fusionlens.simulation.coronary.reference import MEASURES
from fusionlens.simulation.coronary.settings import CoronarySettings, Noise
from fusionlens.stats.estimates import difference, mean, measure
from fusionlens.stats.roc import roc_band
from fusionlens.study import Study
from fusionlens.study.loading import pipeline_settings, source_settings


class TrialSettings(Section):
    """`pipelines.cad_ffr` of a study file."""

    noise_levels: tuple[Noise, ...] = Field((0.05, 0.10, 0.20), max_length=8)


@dataclass(frozen=True)
class Trial:
    """How well each estimate of FFR finds the high-risk lesions. Every interval is by reference patient.

    Of a user's own results, only aggregates are kept. If their patients at high risk, or at low risk, are a small
    group, `high_risk` is None and `performance` and `curves` are empty: a curve would have a step for each of them,
    and the intervals would count them.

    Attributes:
        patients: the number of reference patients.
        lesions: the number of their lesions.
        high_risk: the number of those whose true FFR is below 0.8.
        performance: a row for each `noise` and `estimator`, with each metric and its interval. The threshold is
            FFR 0.8. `gain` is how much higher the AUROC of the patient-flow estimator is than this one's.
        curves: the same rows' ROC curves: `false_positives`, and `sensitivity` with `low` and `high`.
        formula_error: the patient-flow estimate without noise minus the true FFR: the mean and its interval.
            It is NaN if all of a user's patients are a small group.
        solved: the simulated reference patients, with their `ffr`, the `formula`'s and the solver's `mass_error`.
        example: the simulated case that is nearest to the threshold.
    """

    settings: CoronarySettings
    patients: int
    lesions: int
    high_risk: int | None
    performance: pd.DataFrame
    curves: pd.DataFrame
    formula_error: tuple[float, float, float]
    solved: pd.DataFrame | None = None
    example: SolvedCase | None = None


def run_trial(study: Study, rows: SourceRows) -> Trial:
    """Compare the estimators on noisy copies of the reference patients behind `rows`, those of the study's source.

    Raises:
        InputError: if the rows have a label but no FFR.
    """
    settings = source_settings(CoronarySettings, study)
    noise_levels = sorted({settings.noise, *pipeline_settings(TrialSettings, study, "cad_ffr").noise_levels})
    references = references_of(rows.table)
    patients = pd.factorize(references["patient"])[0]
    is_high_risk = references["ffr"] < HIGH_RISK_FFR
    formula = estimates(references, settings.physiology)["patient flow"]
    comparisons = [_compare_estimators(references, settings, noise) for noise in noise_levels]
    trial = Trial(
        settings,
        patients=references["patient"].nunique(),
        lesions=len(references),
        high_risk=int(is_high_risk.sum()),
        performance=pd.concat([performance for performance, _ in comparisons], ignore_index=True),
        curves=pd.concat([curves for _, curves in comparisons], ignore_index=True),
        formula_error=mean(formula - references["ffr"].to_numpy(), patients).triple,
    )
    if study.source is None:  # the reference patients are simulated, so each one may be shown
        nearest = (references["ffr"] - HIGH_RISK_FFR).abs().idxmin()
        case = Case(*references.loc[nearest, list(MEASURES)])
        solved = references.drop(columns="patient").assign(formula=formula)
        return replace(trial, solved=solved, example=simulate(case, settings.physiology, settings.resolution))
    if not privacy.may_count(is_high_risk, patients):
        trial = replace(trial, high_risk=None, performance=pd.DataFrame(), curves=pd.DataFrame())
    if privacy.is_small(trial.patients):
        trial = replace(trial, formula_error=(np.nan, np.nan, np.nan))
    return trial


def _compare_estimators(
    references: pd.DataFrame, settings: CoronarySettings, noise: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of `Trial.performance` and of `Trial.curves` for one level of noise."""
    population = draw_population(references, settings.population, settings.prevalence, noise, settings.seed)
    y = population["label"].to_numpy()
    patients = pd.factorize(population["patient"])[0]
    metrics = {}
    curves = []
    for name, ffr in estimates(population, settings.physiology).items():
        risk_score = -ffr
        predictions = (ffr < HIGH_RISK_FFR).astype(np.int64)
        metrics[name] = measure(risk_score[:, None], y, patients, predictions)
        curves.append(roc_band(risk_score, y, patients, seed=settings.seed).assign(noise=noise, estimator=name))
    lines = []
    for name, own_metrics in metrics.items():
        line = {"noise": noise, "estimator": name}
        for metric, estimate in own_metrics.items():
            line |= estimate.columns(metric)
        line |= difference(metrics["patient flow"]["auroc"], own_metrics["auroc"]).columns("gain")
        lines.append(line)
    return pd.DataFrame(lines), pd.concat(curves)
