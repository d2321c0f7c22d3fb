"""Simulated patients in groups, whose true error rates are known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from fusionlens.fairness import Outcomes, Traits
from fusionlens.fairness.probes import FeatureBlock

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


def with_exact_cases(rng: np.random.Generator, cases: int, sensitivity: np.ndarray) -> GroupedRows:
    """A site for each `sensitivity`, each with so many cases and four times as many other patients."""
    rows = grouped_rows(rng, [10 * cases] * len(sensitivity), 0.2, sensitivity)
    y = rows.outcomes.y
    kept = np.flatnonzero(rows.groups.groupby(["site", y]).cumcount() < np.where(y == 1, cases, 4 * cases))
    return GroupedRows(rows.outcomes.take(kept), rows.groups.iloc[kept])


def traits_of(rng: np.random.Generator, rows: GroupedRows) -> Traits:
    """Honest inputs: a lab value and an image that the score rests on, an age, and gaps that fall at random."""
    count = len(rows.outcomes)
    score = rows.outcomes.scores[:, 0]
    absent = pd.DataFrame({"lab": rng.random(count) < 0.2, "age": False, "xray": False})
    lab = pd.Series(score + rng.normal(size=count)).mask(absent["lab"])
    age = rng.integers(20, 90, rows.outcomes.patient_count)[rows.outcomes.patients]
    image = FeatureBlock(np.arange(count), score[:, None] + 4 * rng.normal(size=(count, 10)))
    return Traits(rows.groups, pd.DataFrame({"lab": lab, "age": age}), absent, {"xray": [image]})


def marked_films(rng: np.random.Generator, plain: np.ndarray, marked: np.ndarray) -> tuple[np.ndarray, ...]:
    """Deal films to two sites, of which one marks them: their features, labels and sites.

    The label depends only on the site, with a prevalence of 20% at one and 60% at the other.
    """
    site = rng.integers(2, size=len(plain))
    return np.where(site[:, None] == 1, marked, plain), rng.random(len(site)) < 0.2 + 0.4 * site, site
