"""How the model's outputs spread in each outcome, and how precise its flags are at each recall."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from fusionlens import privacy
from fusionlens.stats.estimates import Estimate
from fusionlens.stats.metrics import class_log_odds
from fusionlens.stats.population import Population

_BINS = 20
_TOPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)  # at which a histogram of risks may end
_RECALLS = np.linspace(0.05, 1, 20)


@dataclass(frozen=True)
class Separation:
    """An audit's answer on the spread of risks, as `.results.separation`. It holds aggregates only.

    Attributes:
        average_precision: its value, and the ends of its interval. With more than two classes, their mean.
        chance: the average precision of guessing, which is the prevalence.
        curve: the `precision`, with a pointwise band `low` and `high`, by `recall`. Empty for more than two classes.
        spread: by true class, the `share` of its rows whose risk lies between `start` and `end`. The last bin also
            holds all above it. Each bin has no patient or at least 11. With more than two classes, the risk is that
            of the true class.
        stated_prevalence: that at which precision was found, if not the rows' own.
    """

    average_precision: tuple[float, float, float]
    chance: float
    curve: pd.DataFrame
    spread: dict[int, pd.DataFrame]
    stated_prevalence: float | None = None


def measure_separation(
    logits: np.ndarray,
    y: np.ndarray,
    patients: np.ndarray,
    prevalence: float | None = None,
    ranking: np.ndarray | None = None,
) -> Separation:
    """The spread of risks in each outcome, and precision against recall.

    Args:
        logits, y, patients, prevalence: as for `measure_calibration`.
        ranking: outputs by which to rank the rows, if not `logits`.

    Returns:
        Average precision with its interval by patient, the curve, and a histogram for each class.

    Example:
        >>> y = np.arange(100) >= 80
        >>> measure_separation(np.linspace(-3, 3, 100)[:, None], y, np.arange(100)).average_precision[0]
        1.0
    """
    risks = expit(class_log_odds(logits))
    scores = class_log_odds(logits if ranking is None else ranking)
    classes = risks.shape[1]
    if classes == 2:
        population = Population(y, patients, prevalence)
        ranked = _Ranked(scores[:, 1], population)
        spread = risk_histograms(risks[:, 1], y, patients)
        return Separation(ranked.average_precision().triple, population.prevalence, ranked.curve(), spread, prevalence)

    populations = {k: Population(y == k, patients) for k in np.unique(y)}
    parts = [_Ranked(scores[:, k], population).average_precision_terms() for k, population in populations.items()]
    rarest = min(populations.values(), key=lambda population: population.rarest_patients)
    value = float(np.mean([value for value, _ in parts]))
    average = rarest.share(value, np.mean([terms for _, terms in parts], axis=0))
    spread = risk_histograms(risks[np.arange(len(y)), y], y, patients)
    return Separation(average.triple, 1 / classes, pd.DataFrame(), spread)


def average_precision(score: np.ndarray, population: Population) -> Estimate:
    """The mean, over the cases, of the precision at a threshold that just flags each. `score` is (rows,)."""
    return _Ranked(score, population).average_precision()


def risk_histograms(risk: np.ndarray, y: np.ndarray, patients: np.ndarray) -> dict[int, pd.DataFrame]:
    """`Separation.spread`. A class of fewer than 11 patients has none."""
    classes = [int(k) for k in np.unique(y) if not privacy.is_small(privacy.group_size(y == k, patients))]
    highest = max((np.quantile(risk[y == k], 0.9) for k in classes), default=1)
    edges = np.linspace(0, next(top for top in _TOPS if top >= highest), _BINS + 1)
    bins = np.searchsorted(edges[1:-1], risk + 1e-12)
    return {k: _histogram(bins[y == k], patients[y == k], edges) for k in classes}


def _histogram(bins: np.ndarray, patients: np.ndarray, edges: np.ndarray) -> pd.DataFrame:
    """Each bin takes in its neighbours until it is no small group."""
    starts = [0]
    for end in range(1, _BINS):
        within = (bins >= starts[-1]) & (bins < end)
        sizes = [privacy.group_size(rows, patients) for rows in (within, bins >= end)]
        if not any(map(privacy.is_small, sizes)) and sizes[0]:
            starts.append(end)
    shares = np.add.reduceat(np.bincount(bins, minlength=_BINS), starts) / len(bins)
    return pd.DataFrame({"start": edges[starts], "end": edges[[*starts[1:], _BINS]], "share": shares})


class _Ranked:
    """Rows by their score, from the highest down. Equal scores share a level, at which a threshold can stand."""

    def __init__(self, score: np.ndarray, population: Population) -> None:
        self.population = population
        self.levels = np.unique(-score, return_inverse=True)[1]
        self.case_weights = np.bincount(self.levels, population.weights * population.is_case)
        self.flagged = np.bincount(self.levels, population.weights).cumsum()
        self.precision = self.case_weights.cumsum() / self.flagged
        self.recall = self.case_weights.cumsum() / self.case_weights.sum()

    def average_precision(self) -> Estimate:
        return self.population.share(*self.average_precision_terms())

    def average_precision_terms(self) -> tuple[float, np.ndarray]:
        """Average precision, and its derivative by each row's weight."""
        is_case = self.population.is_case
        cases = self.case_weights.sum()
        value = min(float(self.case_weights @ self.precision / cases), 1)
        # A row also moves the precision of every case at or below its level.
        reach = (self.case_weights / self.flagged)[::-1].cumsum()[::-1]
        precision_reached = (self.case_weights * self.precision / self.flagged)[::-1].cumsum()[::-1]
        as_case = self.precision - value + reach
        return round(value, 12), (is_case * as_case[self.levels] - precision_reached[self.levels]) / cases

    def curve(self) -> pd.DataFrame:
        population = self.population
        lines = []
        for level in np.unique(np.searchsorted(self.recall, _RECALLS - 1e-9)):
            flagged = self.levels <= level
            if privacy.is_small(int(np.count_nonzero(np.bincount(population.patients, flagged)))):
                continue
            precision = min(float(self.precision[level]), 1)
            terms = flagged * (population.is_case - precision) / self.flagged[level]
            lines.append((self.recall[level], *population.share(precision, terms).triple))
        return pd.DataFrame(lines, columns=["recall", "precision", "low", "high"], dtype=float)
