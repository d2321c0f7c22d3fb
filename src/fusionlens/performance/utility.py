"""Net benefit (Vickers and Elkin 2006): the cases found, less the false alarms at what they cost, for each row.

Whoever would act from a risk t holds a false alarm to cost t / (1 - t) of a case found. So

    net benefit = (cases flagged - others flagged * t / (1 - t)) / rows

Flagging nobody has none. It is a mean over rows, so its interval by patient has a closed form.
"""

import numpy as np

from fusionlens.stats.estimates import Estimate
from fusionlens.stats.population import Population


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


def _mean_worth(flags: np.ndarray, population: Population, threshold: float) -> Estimate:
    """The mean worth of `flags`: 1 for a row that is flagged, -1 for one that only a rival flags."""
    worth = np.array([-threshold / (1 - threshold), 1])  # of a false alarm, and of a case found
    # A sample may happen to lack the rare flag that matters most, so half a row of each class is counted besides.
    unseen_variance = float(np.sum((population.class_weights * worth) ** 2)) / 2 if flags.any() else 0
    return population.mean(flags * np.where(population.is_case, worth[1], worth[0]), unseen_variance)
