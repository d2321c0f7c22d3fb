"""Compare the three FFR estimators with the truth, at several levels of measurement noise."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from pydantic import Field

from fusionlens.cohort import SourceRows
from fusionlens.simulation.coronary.cfd import SolvedCase, simulate
from fusionlens.simulation.coronary.estimators import estimates
from fusionlens.simulation.coronary.physiology import HIGH_RISK_FFR, Case
from fusionlens.simulation.coronary.population import draw_population, references_of
from fusionlens.simulation.coronary.reference import MEASURES
from fusionlens.simulation.coronary.settings import Noise, Settings
from fusionlens.stats.estimates import difference, mean, measure
from fusionlens.stats.roc import roc_band
from fusionlens.study import Section, Study
from fusionlens.study.loading import pipeline_settings, source_settings


class TrialSettings(Section):
    noise_levels: tuple[Noise, ...] = Field((0.05, 0.10, 0.20), max_length=8)


@dataclass(frozen=True)
class Trial:
    """Every interval is by reference patient. Of a user's own results, only aggregates are kept.

    Attributes:
        performance: a row for each `noise` and `estimator`, with each metric and its interval. Calls are made at
            FFR 0.8. `gain` is how much higher the AUROC of the patient-flow estimator is than this one's.
        curves: the same rows' ROC curves: `false_positives`, and `sensitivity` with `low` and `high`.
        formula_error: the patient-flow estimate without noise minus the true FFR: the mean and its interval.
        solved: the simulated reference patients, with their `ffr`, the `formula`'s and the solver's `mass_error`.
        example: the simulated case that is nearest to the cut.
    """

    settings: Settings
    patients: int
    lesions: int
    high_risk: int
    performance: pd.DataFrame
    curves: pd.DataFrame
    formula_error: tuple[float, float, float]
    solved: pd.DataFrame | None = None
    example: SolvedCase | None = None


def run_trial(study: Study, rows: SourceRows) -> Trial:
    """`rows` are those of the study's source."""
    settings = source_settings(Settings, study)
    levels = sorted({settings.noise, *pipeline_settings(TrialSettings, study, "cad_ffr").noise_levels})
    table = references_of(rows.table)
    performance, curves = zip(*(_judge(table, settings, noise) for noise in levels), strict=True)

    formula, patients = estimates(table, settings.physiology)["patient flow"], pd.factorize(table["patient"])[0]
    solved = example = None
    if study.source is None:
        solved = table.drop(columns="patient").assign(formula=formula)
        nearest = (table["ffr"] - HIGH_RISK_FFR).abs().idxmin()
        example = simulate(Case(*table.loc[nearest, list(MEASURES)]), settings.physiology, settings.resolution)
    return Trial(
        settings,
        patients=int(patients.max()) + 1,
        lesions=len(table),
        high_risk=int((table["ffr"] < HIGH_RISK_FFR).sum()),
        performance=pd.concat(performance, ignore_index=True),
        curves=pd.concat(curves, ignore_index=True),
        formula_error=mean(formula - table["ffr"].to_numpy(), patients).triple,
        solved=solved,
        example=example,
    )


def _judge(table: pd.DataFrame, settings: Settings, noise: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    population = draw_population(table, settings.population, settings.prevalence, noise, settings.seed)
    y, patients = population["label"].to_numpy(), pd.factorize(population["patient"])[0]
    ffr = estimates(population, settings.physiology)
    metrics = {
        name: measure(-values[:, None], y, patients, (values < HIGH_RISK_FFR).astype(np.int64))
        for name, values in ffr.items()
    }
    lines, curves = [], []
    for name, measured in metrics.items():
        gain = difference(metrics["patient flow"]["auroc"], measured["auroc"])
        cells = {
            column: value
            for metric, estimate in {**measured, "gain": gain}.items()
            for column, value in estimate.columns(metric).items()
        }
        lines.append({"noise": noise, "estimator": name, **cells})
        curves.append(roc_band(-ffr[name], y, patients, seed=settings.seed).assign(noise=noise, estimator=name))
    return pd.DataFrame(lines), pd.concat(curves)
