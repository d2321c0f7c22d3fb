"""What flagging comes to, by every usual measure: at the threshold in use, and at round thresholds beside it."""

from dataclasses import replace
from math import inf, nan

import numpy as np
import pandas as pd
from scipy.special import expit

from fusionlens.performance.utility import net_benefit
from fusionlens.stats.estimates import rate
from fusionlens.stats.population import Population
from fusionlens.stats.prevalence import Triple, likelihood_ratio, risk_at, share_at
from fusionlens.stats.thresholds import cut_at_risk

ONE_HELPED_IN = 3  # of the cases who are treated, for the number needed to treat
_ROUND = (0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_WIDEST_STEP = 0.3  # in the share of rows flagged, between neighbouring thresholds
_F_SCORES = {"f1": 1, "f_half": 0.5, "f2": 2}


def flag_measures(flagged: np.ndarray, population: Population) -> dict[str, Triple]:
    """Each measure of flagging some rows, with its interval by patient.

    Args:
        flagged: (rows,), true for each row that is flagged.
        population: the rows' labels and patients. A stated prevalence adds the measures that end in `_at_prevalence`.

    Returns:
        `sensitivity`, `specificity`, `ppv`, `npv`, `flag_rate` and `accuracy`; the likelihood ratios `lr_positive`
        and `lr_negative`; `f1`, `f_half` and `f2`; the flags for each case found, `needed_to_evaluate`; and
        `needed_to_treat`, if treatment helps one case in three.

    Example:
        >>> rows = Population(np.array([1, 0, 0, 0]), patients=np.arange(4))
        >>> flag_measures(np.array([True, True, False, False]), rows)["needed_to_evaluate"][0]
        2.0
    """
    case, patients = population.is_case, population.patients
    found, missed = rate(flagged, patients, case), rate(~flagged, patients, case)
    alarmed, cleared = rate(flagged, patients, ~case), rate(~flagged, patients, ~case)
    measures = {
        "sensitivity": found.triple,
        "specificity": cleared.triple,
        **_workload(rate(case, patients, flagged).triple),
        "npv": rate(~case, patients, ~flagged).triple,
        "flag_rate": rate(flagged, patients).triple,
        "accuracy": rate(flagged == case, patients).triple,
        "lr_positive": likelihood_ratio(found, alarmed),
        "lr_negative": likelihood_ratio(missed, cleared),
        **{name: _f_score(flagged, population, beta) for name, beta in _F_SCORES.items()},
    }
    if population.stated is None:
        return measures
    risk, lowest, highest = risk_at(missed, cleared, population.stated)
    stated = {
        **_workload(risk_at(found, alarmed, population.stated)),
        "npv": (1 - risk, 1 - highest, 1 - lowest),
        "flag_rate": share_at(found, alarmed, population.stated),
    }
    return measures | {f"{name}_at_prevalence": triple for name, triple in stated.items()}


def threshold_table(log_odds: np.ndarray, population: Population) -> pd.DataFrame:
    """A row for each round `threshold` on the model's own output, which is the same for every row and fitted on none.

    It has the four counts, and `net_benefit` and the `flag_measures`, each with `_low` and `_high`.
    """
    case = population.is_case
    lines = []
    for threshold in _thresholds(log_odds):
        flagged = log_odds >= np.float64(cut_at_risk(threshold))
        line = {
            "threshold": threshold,
            "true_positives": np.count_nonzero(flagged & case),
            "false_positives": np.count_nonzero(flagged & ~case),
            "false_negatives": np.count_nonzero(~flagged & case),
            "true_negatives": np.count_nonzero(~flagged & ~case),
        }
        benefit = net_benefit(flagged, population, threshold).triple
        lines.append(line | as_cells(flag_measures(flagged, population) | {"net_benefit": benefit}))
    return pd.DataFrame(lines)


def as_cells(measures: dict[str, Triple]) -> dict[str, float]:
    """Each measure as `name`, `name_low` and `name_high`."""
    cells: dict[str, float] = {}
    for name, (value, low, high) in measures.items():
        cells |= {name: value, f"{name}_low": low, f"{name}_high": high}
    return cells


def _thresholds(log_odds: np.ndarray) -> list[float]:
    """Round thresholds that flag different rows, some but not all; finer ones too, where the outputs are bunched."""
    ordered = np.sort(log_odds.astype(np.float64))

    candidates = set(_ROUND)
    quantiles = expit(np.quantile(ordered, [0.1, 0.25, 0.5, 0.75, 0.9]))
    for digits in (1, 2, 3, 4):  # the last is never tried, as a page shows three
        by_rows_under = {int(np.searchsorted(ordered, cut_at_risk(risk))): risk for risk in sorted(candidates)}
        if np.diff([0, *by_rows_under, len(ordered)]).max() <= _WIDEST_STEP * len(ordered):
            break
        candidates |= {float(f"{risk:.{digits}g}") for risk in quantiles} - {0, 1}
    return [risk for under, risk in by_rows_under.items() if 0 < under < len(ordered)]


def _workload(ppv: Triple) -> dict[str, Triple]:
    """The positive predictive value, and the numbers that follow from it."""
    value, high, low = (1 / share if share else inf for share in ppv)
    return {
        "ppv": ppv,
        "needed_to_evaluate": (value, low, high),
        "needed_to_treat": (ONE_HELPED_IN * value, ONE_HELPED_IN * low, ONE_HELPED_IN * high),
    }


def _f_score(flagged: np.ndarray, population: Population, beta: float) -> Triple:
    """The cases found, over a weighted mean of the cases and the flags. It is of the rows as they were sampled."""
    found = flagged & population.is_case
    at_stake = (beta**2 * population.is_case + flagged) / (beta**2 + 1)
    if not at_stake.any():
        return nan, nan, nan
    value = min(float(found.sum() / at_stake.sum()), 1)
    return replace(population, stated=None).share(value, (found - value * at_stake) / at_stake.mean()).triple
