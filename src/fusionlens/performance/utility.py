"""Net benefit (Vickers and Elkin 2006): the cases found, less the false alarms at what they cost, for each row.

Whoever would act from a risk t holds a false alarm to cost t / (1 - t) of a case found. So

    net benefit = (cases flagged - others flagged * t / (1 - t)) / rows

Flagging nobody has none. It is a mean over rows, so its interval by patient has a closed form.
"""

import numpy as np

from fusionlens.stats.estimates import Estimate
from fusionlens.stats.population import Population

_ROUNDING = 1e-12  # which a risk suffers on its way through log-odds
_HIGHEST = 0.999  # at a threshold of 1, a false alarm would cost infinitely much


def net_benefit(flagged: np.ndarray, population: Population, threshold: float) -> Estimate:
    """The net benefit of flagging some rows, with its interval by patient.

    Args:
        flagged: (rows,), true or 1 for each row that is flagged, by whatever rule.
        population: the rows' labels and patients, and any stated prevalence.
        threshold: the risk, under 1, from which acting is worth its harm. It sets the cost of a false alarm.

    Example:
        >>> rows = Population(np.array([1, 0, 0, 0]), patients=np.arange(4))
        >>> net_benefit(np.array([1, 1, 0, 0]), rows, threshold=0.2).value
        0.1875
    """
    return _mean_worth(np.asarray(flagged, float), population, threshold)


def net_benefit_gain(flagged: np.ndarray, rival: np.ndarray, population: Population, threshold: float) -> Estimate:
    """The net benefit of `flagged` less that of `rival`, paired. It has no width if the two flag the same rows.

    The arguments are as for `net_benefit`.

    Example:
        >>> rows = Population(np.array([1, 0, 0, 0]), patients=np.arange(4))
        >>> net_benefit_gain(np.array([1, 1, 0, 0]), np.ones(4), rows, threshold=0.2).value
        0.125
    """
    return _mean_worth(np.asarray(flagged, float) - np.asarray(rival, float), population, threshold)


def flags_at(risk: np.ndarray, threshold: float) -> np.ndarray:
    """True for each risk that is at least `threshold`."""
    return risk + _ROUNDING >= threshold


def benefit_curve(risk: np.ndarray, population: Population, thresholds: np.ndarray) -> np.ndarray:
    """The net benefit of flagging by `risk` (rows,) at each of the rising `thresholds`, without intervals."""
    reached = _thresholds_reached(risk, thresholds)
    cases, others = (
        np.bincount(reached, population.weights * rows, len(thresholds) + 1)[:0:-1].cumsum()[::-1]
        for rows in (population.is_case, ~population.is_case)
    )
    return cases - others * thresholds / (1 - thresholds)


def mean_benefit_gain(risk: np.ndarray, rival: np.ndarray, population: Population, thresholds: np.ndarray) -> Estimate:
    """The net benefit of flagging by `risk` less that by the risks `rival`, paired, as a mean over `thresholds`."""
    odds = thresholds / (1 - thresholds)
    # By class, and by the number of thresholds that a row reaches.
    worth = np.pad(np.cumsum([-odds, np.ones(len(odds))], axis=1), ((0, 0), (1, 0))) / len(odds)
    labels = population.is_case.astype(np.intp)
    reached = _thresholds_reached(risk, thresholds)
    rival_reached = _thresholds_reached(rival, thresholds)
    gains = worth[labels, reached] - worth[labels, rival_reached]
    # A case that the sample lacks might gain or lose as many thresholds as other rows typically do.
    shifts = (reached - rival_reached) / len(odds)
    typical = [shifts[moved].mean() if moved.any() else 0 for moved in (shifts < 0, shifts > 0)]
    return population.mean(gains, unseen=np.array([[0, 0], typical]))


def _thresholds_reached(risk: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return np.searchsorted(thresholds, risk + _ROUNDING, side="right")


def _mean_worth(flags: np.ndarray, population: Population, threshold: float) -> Estimate:
    """The mean worth of `flags`: 1 for a row that is flagged, -1 for one that only a rival flags."""
    threshold = min(threshold, _HIGHEST)
    worth = np.array([-threshold / (1 - threshold), 1])  # of a false alarm, and of a case found
    gains = flags * np.where(population.is_case, worth[1], worth[0])
    # A sample may lack the rare row that matters most, such as a case that is missed.
    return population.mean(gains, unseen=np.outer(worth, [flags.min(), flags.max()]))
