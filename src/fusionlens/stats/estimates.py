"""Estimates with 95% intervals that respect several rows a patient.

The variance is the one that resampling patients converges to, found in closed form from each patient's influence on
the estimate (for AUROC this is DeLong's method, as Obuchowski extended it to clusters). So it costs one pass over the
rows, and needs no seed. Rates get Wilson's interval at the sample size which that variance implies, and so stay within
0 and 1 and keep a width when every prediction was right.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import hypot, isnan, nan, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fusionlens.stats.metrics import class_log_odds
from fusionlens.stats.ranks import placements
from fusionlens.stats.unseen import Outputs, unseen_variance

Z = 1.959964  # standard errors from an estimate to each end of its 95% interval


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval. All three are NaN where there are no rows to measure."""

    value: float
    low: float
    high: float
    influence: np.ndarray = field(repr=False, compare=False)  # (patients,), each one's part in the error
    outputs: tuple[Outputs, ...] = field(default=(), repr=False, compare=False)  # behind a rate or an AUROC

    @property
    def triple(self) -> tuple[float, float, float]:
        return self.value, self.low, self.high

    def widened(self, factor: float) -> "Estimate":
        """An estimate between 0 and 1, with an error that is `factor` times as large."""
        if factor == 1 or isnan(self.value):
            return self
        low = max(self.value - factor * (self.value - self.low), 0)
        high = min(self.value + factor * (self.high - self.value), 1)
        return replace(self, low=low, high=high, influence=factor * self.influence)

    def columns(self, name: str) -> dict[str, float]:
        """As cells of a table's row: `name`, `name_low` and `name_high`."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def measure(logits: np.ndarray, y: np.ndarray, patients: np.ndarray, predictions: np.ndarray) -> dict[str, Estimate]:
    """Every metric of `METRICS`. `patients` holds codes from 0, and `predictions` the predicted classes."""
    binary = logits.shape[-1] == 1
    return {"auroc": area_under_roc(logits, y, patients), **measure_predictions(predictions, y, patients, binary)}


def measure_predictions(
    predictions: np.ndarray, y: np.ndarray, patients: np.ndarray, binary: bool
) -> dict[str, Estimate]:
    """The metrics that depend on a threshold. Unless `binary`, each but accuracy is a mean over the classes."""
    right = predictions == y
    if binary:
        specificity = rate(right, patients, y == 0)
        sensitivity = rate(right, patients, y == 1)
        balanced = _average([specificity, sensitivity])
    else:
        specificity = _average([rate(predictions != k, patients, y != k) for k in np.unique(y)])
        sensitivity = _average([rate(right, patients, y == k) for k in np.unique(y)])
        balanced = sensitivity
    return {
        "accuracy": rate(right, patients),
        "balanced_accuracy": balanced,
        "sensitivity": sensitivity,
        "specificity": specificity,
    }


def mean(values: np.ndarray, patients: np.ndarray, among: np.ndarray | None = None) -> Estimate:
    """The mean of `values` over the rows in the mask `among`, with Student's interval."""
    average = _clustered_mean(values, patients, among)
    error = sqrt(average.influence @ average.influence)
    margin = float(stdtrit(average.patients - 1, 0.975)) * error if average.patients > 1 else nan
    return Estimate(average.value, average.value - margin, average.value + margin, average.influence)


def rate(events: np.ndarray, patients: np.ndarray, among: np.ndarray | None = None) -> Estimate:
    """The share of true `events` over the rows in the mask `among`, with Wilson's interval.

    >>> np.round(rate(np.arange(20) < 15, patients=np.arange(20)).triple, 2).tolist()
    [0.75, 0.53, 0.89]
    """
    share = _clustered_mean(events, patients, among)
    if not share.rows:
        return Estimate(nan, nan, nan, share.influence)
    variance = share.influence @ share.influence
    size = min(share.value * (1 - share.value) / variance, share.rows) if variance > 1e-20 else share.patients
    outputs = Outputs(events, patients, weight=1 / share.patients, ranked=False)
    return Estimate(share.value, *_wilson(share.value, size), share.influence, (outputs,))


def area_under_roc(logits: np.ndarray, y: np.ndarray, patients: np.ndarray) -> Estimate:
    """AUROC. With more than two classes, the mean over the classes of each against the rest."""
    if logits.shape[-1] == 1:
        return _area(logits[:, 0], y == 1, patients)
    scores = class_log_odds(logits)
    return _average([_area(scores[:, k], y == k, patients) for k in np.unique(y)], independent=False)


def difference(first: Estimate, second: Estimate) -> Estimate:
    """`first` minus `second`, both measured on the same rows.

    The interval is Student's, from each patient's influence on the difference, so whatever the two share cancels.
    It allows for a disagreement that the sample happened to lack, and has no width for identical predictions.

    >>> patients = np.arange(100)
    >>> np.round(difference(rate(patients < 80, patients), rate(patients < 70, patients)).triple, 2).tolist()
    [0.1, 0.04, 0.18]
    """
    value = first.value - second.value
    influence = first.influence - second.influence
    lowest = first.low - second.high
    highest = first.high - second.low
    has_no_interval = isnan(lowest)
    one_is_exact = first.low == first.high or second.low == second.high
    if has_no_interval or one_is_exact:
        return Estimate(value, lowest, highest, influence)
    variance = influence @ influence + unseen_variance(first.outputs, second.outputs)
    if not variance:
        return Estimate(value, value, value, influence)
    patients = np.count_nonzero((first.influence != 0) | (second.influence != 0)) or len(influence)
    margin = float(stdtrit(max(patients - 1, 1), 0.975)) * sqrt(variance)
    # Where a few patients make most of the difference, it is less certain on their side.
    lean = Z**2 / 2 * float(influence**2 @ influence / variance)  # for a rate, this is Wilson's shift
    low = value - margin + min(lean, 0)
    high = value + margin + max(lean, 0)
    return Estimate(value, max(low, lowest), min(high, highest), influence)


def independent_difference(first: Sequence[float], second: Sequence[float]) -> tuple[float, float, float]:
    """`first` minus `second`, each a value, low and high that were measured on different patients."""
    first_value, first_low, first_high = first
    second_value, second_low, second_high = second
    value = first_value - second_value
    low = value - hypot(first_value - first_low, second_high - second_value)
    high = value + hypot(first_high - first_value, second_value - second_low)
    return value, low, high


class _ClusteredMean(NamedTuple):
    value: float
    influence: np.ndarray  # of each patient
    rows: int
    patients: int


def _clustered_mean(values: np.ndarray, patients: np.ndarray, among: np.ndarray | None) -> _ClusteredMean:
    sizes = np.bincount(patients, among)
    rows = int(sizes.sum())
    if not rows:
        return _ClusteredMean(nan, np.zeros(len(sizes)), 0, 0)
    patient_count = int(np.count_nonzero(sizes))
    sums = np.bincount(patients, values if among is None else np.where(among, values, 0))
    value = float(sums.sum() / rows)
    influence = (sums - value * sizes) * (sqrt(patient_count / max(patient_count - 1, 1)) / rows)
    return _ClusteredMean(value, influence, rows, patient_count)


def wilson(value: np.ndarray | float, size: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """The ends of Wilson's interval for rates `value` of `size` independent rows each."""
    centre = value + Z**2 / (2 * size)
    margin = Z * np.sqrt(value * (1 - value) / size + (Z / (2 * size)) ** 2)
    scale = 1 + Z**2 / size
    low = np.maximum((centre - margin) / scale, 0)
    high = np.minimum((centre + margin) / scale, 1)
    return np.minimum(low, value), np.maximum(high, value)


def _wilson(value: float, size: float) -> tuple[float, float]:
    low, high = wilson(value, size)
    return float(low), float(high)


def _area(score: np.ndarray, positive: np.ndarray, patients: np.ndarray) -> Estimate:
    cases = np.count_nonzero(positive)
    controls = len(positive) - cases
    if not cases or not controls:
        return Estimate(nan, nan, nan, np.zeros(patients.max() + 1))
    if score.min() == score.max():  # a constant score is exactly as good as chance
        return Estimate(0.5, 0.5, 0.5, np.zeros(patients.max() + 1))
    ranked_rightly = placements(score, positive)
    cases_below = cases - ranked_rightly  # for a control
    over_cases = _clustered_mean(ranked_rightly / controls, patients, positive)
    over_controls = _clustered_mean(1 - cases_below / cases, patients, ~positive)
    value = min(over_cases.value, 1)
    influence = over_cases.influence + over_controls.influence
    variance = influence @ influence
    low = high = value
    if variance > 1e-20 and 0 < value < 1:
        low, high = _wilson(value, value * (1 - value) / variance)
    # The variance knows nothing of the badly ranked patient who happened not to be sampled.
    rarest = min(over_cases.patients, over_controls.patients)
    unseen = Z**2 / (2 * rarest + Z**2)
    low = min(low, value * (1 - unseen))
    high = max(high, value + (1 - value) * unseen)
    return Estimate(value, low, high, influence, (Outputs(score, patients, weight=1 / rarest, ranked=True),))


def _average(parts: list[Estimate], *, independent: bool = True) -> Estimate:
    """The mean of estimates, keeping the lopsidedness of their intervals."""
    count = len(parts)
    value = sum(part.value for part in parts) / count
    influence = np.sum([part.influence for part in parts], axis=0) / count
    if isnan(value):
        return Estimate(nan, nan, nan, influence)
    sum_of_variances = sum(part.influence @ part.influence for part in parts)
    scale = 1 / count if independent or not sum_of_variances else sqrt(influence @ influence / sum_of_variances)
    down = hypot(*(part.value - part.low for part in parts))
    up = hypot(*(part.high - part.value for part in parts))
    outputs = tuple(replace(one, weight=one.weight / count) for part in parts for one in part.outputs)
    return Estimate(value, max(value - scale * down, 0), min(value + scale * up, 1), influence, outputs)
