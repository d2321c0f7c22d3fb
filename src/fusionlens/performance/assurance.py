"""How sure it is that a threshold meets its target on new patients.

A threshold that leaves m of n validation rows on the wrong side leaves there, of all such patients, a share that
follows the Beta(m + 1, n - m) distribution, whatever the scores' own (Wilks 1941). Where patients have several rows, n
and m shrink to what those rows are worth.
"""

from dataclasses import dataclass
from math import ceil, log

import numpy as np
from scipy.special import betainc, betaincinv

from fusionlens.missing.validation_rows import ValidationRows
from fusionlens.stats.estimates import rate
from fusionlens.stats.operating_point import OperatingPoint

SURE = 0.95
_NARROWEST_TAIL = 0.15  # in a narrower one, too few rows show how alike a patient's are


@dataclass(frozen=True)
class Assurance:
    """What to expect of a threshold on new patients who are like the validation ones, and have every input.

    Attributes:
        expected: the sensitivity, specificity or flag rate, with the range that holds it 95 times in 100.
        chance: that it meets the target.
        patients: the validation patients who set the threshold: for a sensitivity, the cases.
        safe_target: the target to set in order to be 95% sure of this one; None if these patients are too few for any.
        patients_for_safe: the fewest such patients with whom there is one.
    """

    expected: tuple[float, float, float]
    chance: float
    patients: int
    safe_target: float | None
    patients_for_safe: int


def assure(validation: ValidationRows) -> Assurance | None:
    """The assurance of the threshold for complete rows; None unless the target is a rate, and some rows count."""
    point = validation.predictor.operating_point
    if not point.is_rate:
        return None
    positions, score = validation.choosers(validation.predictor.layout.mask(()))
    y = validation.y[positions]
    counted = point.counted(y)
    if not counted.any():
        return None
    patients = validation.rows.patients[positions][counted]
    return assurance(point, score[counted], point.cut(score, y), patients)


def assurance(point: OperatingPoint, score: np.ndarray, cut: float, patients: np.ndarray) -> Assurance:
    """The assurance of a `cut` that was set on the log-odds `score` of the rows that `point` counts."""
    worth = _worth_of_a_row(point, score, patients)
    rows = len(score)

    def shapes(rank: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return worth * rank, worth * (rows + 1 - rank)

    rank = np.array(min(np.count_nonzero(point.is_against(score, cut)) + 1, rows))
    mean = float(rank / (rows + 1))
    least, most = betaincinv(*shapes(rank), [0.025, 0.975]).tolist()
    ranks = np.arange(1, rows + 1)
    safe_ranks = ranks[betainc(*shapes(ranks), point.allowance) >= SURE]
    safe_allowance = _allowance_for(int(safe_ranks.max()), rows) if len(safe_ranks) else 0.0
    is_direct = point.kind == "flag_rate"
    patient_count = len(np.unique(patients))
    rows_for_safe = log(1 - SURE) / log(1 - point.allowance) / worth
    return Assurance(
        expected=(mean, least, most) if is_direct else (1 - mean, 1 - most, 1 - least),
        chance=float(betainc(*shapes(rank), point.allowance)),
        patients=patient_count,
        safe_target=(safe_allowance if is_direct else round(1 - safe_allowance, 3)) if safe_allowance else None,
        patients_for_safe=ceil(rows_for_safe * patient_count / rows),
    )


def _allowance_for(rank: int, rows: int) -> float:
    """The largest allowance of three decimals that puts the cut no further than this rank."""
    return (ceil(1000 * (rank + 1) / (rows + 1)) - 1) / 1000


def _worth_of_a_row(point: OperatingPoint, score: np.ndarray, patients: np.ndarray) -> float:
    """One over the design effect: 1 with a row a patient, and less the more alike a patient's rows are."""
    patient_count = len(np.unique(patients))
    if patient_count == len(score):
        return 1.0
    tail = np.clip(point.allowance, _NARROWEST_TAIL, 1 - _NARROWEST_TAIL)
    in_tail = rate(score <= np.quantile(score, tail if point.kind == "sensitivity" else 1 - tail), patients)
    variance = float(in_tail.influence @ in_tail.influence)
    if variance < 1e-20:
        return patient_count / len(score)
    return min(in_tail.value * (1 - in_tail.value) / len(score) / variance, 1)
