"""How rare an event a number of patients can show to be. Among 100 who lacked it, it may still happen to 4%."""

import numpy as np

from fusionlens.stats.estimates import Z


def lowest_stated(events: np.ndarray, patients: np.ndarray) -> float:
    """The lowest probability to state: that of half a patient with the event, among all who have a row without it.

    >>> lowest_stated(np.arange(200) >= 99, patients=np.arange(200))
    0.005
    """
    patients_without = int(np.count_nonzero(np.bincount(patients, ~events)))
    return 0.5 / (patients_without + 1)


def lowest_proven(rank: np.ndarray, events: np.ndarray, patients: np.ndarray, weight: float) -> float:
    """The lowest high end that Wilson's 95% interval gives the rate of `events`, in the rows up to any rank.

    Args:
        rank: (rows,), from 0 for the rows where the event is held to be least likely, with no rank left out.
        events: (rows,), bool.
        patients: (rows,), codes from 0.
        weight: what a row is worth in independent rows.

    Example:
        >>> rows = np.arange(200)
        >>> round(lowest_proven(rows, rows >= 100, patients=rows, weight=1), 3)
        0.037
    """
    sizes = weight * np.bincount(rank).cumsum()
    hits = weight * np.bincount(rank, events).cumsum()
    margins = Z * np.sqrt(hits * (1 - hits / sizes) + Z**2 / 4)
    highs = (hits + Z**2 / 2 + margins) / (sizes + Z**2)
    # Where nothing went wrong, `weight` cannot tell that a patient's rows err together. So patients are counted too.
    ranks = len(sizes)
    first_rank = np.full(patients.max() + 1, ranks)
    np.minimum.at(first_rank, patients, np.where(events, ranks, rank))  # of a row without the event
    patient_counts = np.bincount(first_rank, minlength=ranks)[:ranks].cumsum()
    return float(np.maximum(highs, Z**2 / (patient_counts + Z**2)).min())
