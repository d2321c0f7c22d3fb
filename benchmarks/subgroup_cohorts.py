"""Simulated patients in groups, whose true error rates are known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from fusionlens.fairness import Outcomes

SEPARATION = 1.7  # between the mean scores of cases and of others, which gives an AUROC of 0.885
CUT = SEPARATION - ndtri(0.8)  # for a sensitivity of 0.8


@dataclass(frozen=True)
class GroupedRows:
    outcomes: Outcomes
    groups: pd.DataFrame


def grouped_rows(
    rng: np.random.Generator,
    sizes: list[int],
    prevalence: float | np.ndarray = 0.2,
    sensitivity: float | np.ndarray = 0.8,
    rows_each: int = 1,
    moves: float = 0.0,
) -> GroupedRows:
    """Patients at sites of these `sizes`, under a model that is fair and calibrated unless `sensitivity` differs.

    Args:
        prevalence, sensitivity: for all sites, or for each.
        rows_each: the mean number of a patient's rows. They share the label, and 60% of the score's variance.
        moves: the share of rows that are dealt to a site at random, so that a patient can be at several.
    """
    home = np.repeat(np.arange(len(sizes)), sizes)
    has_outcome = rng.random(len(home)) < np.broadcast_to(prevalence, len(sizes))[home]
    patients = np.repeat(np.arange(len(home)), 1 + rng.poisson(rows_each - 1, len(home)))
    site = np.where(rng.random(len(patients)) < moves, rng.choice(home, len(patients)), home[patients])
    y = has_outcome[patients].astype(int)
    noise = np.sqrt(0.6) * rng.normal(size=len(home))[patients] + np.sqrt(0.4) * rng.normal(size=len(patients))
    score = noise + y * (CUT + ndtri(np.broadcast_to(sensitivity, len(sizes))[site]))
    risks = expit(logit(np.mean(prevalence)) + SEPARATION * (score - SEPARATION / 2))
    return GroupedRows(Outcomes.of(y, risks, score >= CUT, patients), pd.DataFrame({"site": site}))
