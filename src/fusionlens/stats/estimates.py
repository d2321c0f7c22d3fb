"""Estimates with 95% intervals that respect several rows a patient.

The variance is the one that resampling patients converges to, found in closed form from each patient's influence on
the estimate (for AUROC this is DeLong's method, as Obuchowski extended it to clusters). So it costs one pass over the
rows, and needs no seed. Rates get Wilson's interval at the sample size which that variance implies, and so stay within
0 and 1 and keep a width when every prediction was right.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import hypot, isnan, nan, sqrt

import numpy as np
from scipy.special import stdtrit

from fusionlens.stats.metrics import class_log_odds

Z = 1.959964


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    influence: np.ndarray = field(repr=False, compare=False)  # (patients,), each one's part in the error

    @property
    def triple(self) -> tuple[float, float, float]:
        return self.value, self.low, self.high

    def columns(self, name: str) -> dict[str, float]:
        """As cells of a table's row: `name`, `name_low` and `name_high`."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def measure(logits: np.ndarray, y: np.ndarray, patients: np.ndarray, calls: np.ndarray) -> dict[str, Estimate]:
    """Every metric of `METRICS`. `patients` holds codes from 0, and `calls` the predicted classes."""
    return {"auroc": area_under_roc(logits, y, patients), **measure_calls(calls, y, patients, logits.shape[-1] == 1)}


def measure_calls(calls: np.ndarray, y: np.ndarray, patients: np.ndarray, binary: bool) -> dict[str, Estimate]:
    """The metrics that depend on a threshold."""
    right = calls == y
    if binary:
        specificity, sensitivity = (rate(right, patients, y == k) for k in (0, 1))
        balanced = _average([specificity, sensitivity])
    else:
        sensitivity = balanced = _average([rate(right, patients, y == k) for k in np.unique(y)])
        specificity = _average([rate(calls != k, patients, y != k) for k in np.unique(y)])
    return {
        "accuracy": rate(right, patients),
        "balanced_accuracy": balanced,
        "sensitivity": sensitivity,
        "specificity": specificity,
    }


def mean(values: np.ndarray, patients: np.ndarray, among: np.ndarray | None = None) -> Estimate:
    """The mean of `values` over the rows `among`, with Student's interval."""
    value, influence, _, count = _mean(values, patients, among)
    margin = float(stdtrit(count - 1, 0.975)) * sqrt(influence @ influence) if count > 1 else nan
    return Estimate(value, value - margin, value + margin, influence)


def rate(events: np.ndarray, patients: np.ndarray, among: np.ndarray | None = None) -> Estimate:
    """The share of true `events` over the rows `among`."""
    value, influence, rows, count = _mean(events, patients, among)
    if not rows:
        return Estimate(nan, nan, nan, influence)
    variance = influence @ influence
    size = min(value * (1 - value) / variance, rows) if variance > 1e-20 else count
    return Estimate(value, *_wilson(value, size), influence)


def area_under_roc(logits: np.ndarray, y: np.ndarray, patients: np.ndarray) -> Estimate:
    if logits.shape[-1] == 1:
        return _area(logits[:, 0], y == 1, patients)
    scores = class_log_odds(logits)
    return _average([_area(scores[:, k], y == k, patients) for k in np.unique(y)], independent=False)


def difference(first: Estimate, second: Estimate) -> Estimate:
    """`first` minus `second`, both measured on the same patients (Newcombe's interval for paired estimates)."""
    if first.value == second.value and np.array_equal(first.influence, second.influence) and first.influence.any():
        return Estimate(0.0, 0.0, 0.0, np.zeros_like(first.influence))  # the very same predictions
    spread = sqrt((first.influence @ first.influence) * (second.influence @ second.influence))
    correlation = min(first.influence @ second.influence / spread, 1) if spread > 0 else 0

    def margin(one: float, other: float) -> float:
        return sqrt(max(one**2 + other**2 - 2 * correlation * one * other, 0))

    value = first.value - second.value
    low = value - margin(first.value - first.low, second.high - second.value)
    high = value + margin(first.high - first.value, second.value - second.low)
    return Estimate(value, low, high, first.influence - second.influence)


def independent_difference(first: Sequence[float], second: Sequence[float]) -> tuple[float, float, float]:
    """`first` minus `second`, each a value, low and high that were measured on different patients."""
    value = first[0] - second[0]
    return (
        value,
        value - hypot(first[0] - first[1], second[2] - second[0]),
        value + hypot(first[2] - first[0], second[0] - second[1]),
    )


def _mean(values: np.ndarray, patients: np.ndarray, among: np.ndarray | None) -> tuple[float, np.ndarray, int, int]:
    """The mean, each patient's influence on it, and the numbers of rows and patients behind it."""
    sizes = np.bincount(patients, among)
    rows, count = int(sizes.sum()), int(np.count_nonzero(sizes))
    if not rows:
        return nan, np.zeros(len(sizes)), 0, 0
    sums = np.bincount(patients, values if among is None else np.where(among, values, 0))
    value = float(sums.sum() / rows)
    return value, (sums - value * sizes) * (sqrt(count / max(count - 1, 1)) / rows), rows, count


def _wilson(value: float, size: float) -> tuple[float, float]:
    centre, margin = value + Z**2 / (2 * size), Z * sqrt(value * (1 - value) / size + (Z / (2 * size)) ** 2)
    scale = 1 + Z**2 / size
    return min(max((centre - margin) / scale, 0), value), max(min((centre + margin) / scale, 1), value)


def _area(score: np.ndarray, positive: np.ndarray, patients: np.ndarray) -> Estimate:
    values, place = np.unique(score, return_inverse=True)
    cases, controls = np.bincount(place, positive), np.bincount(place, ~positive)
    if not cases.any() or not controls.any():
        return Estimate(nan, nan, nan, np.zeros(patients.max() + 1))
    outranks = ((np.cumsum(controls) - controls / 2) / controls.sum())[place]
    outranked = 1 - ((np.cumsum(cases) - cases / 2) / cases.sum())[place]
    value, of_cases, _, with_case = _mean(outranks, patients, positive)
    _, of_controls, _, with_control = _mean(outranked, patients, ~positive)
    influence, value = of_cases + of_controls, min(value, 1)
    if len(values) == 1:  # a constant score is exactly as good as chance
        return Estimate(0.5, 0.5, 0.5, np.zeros_like(influence))
    variance, fewest = influence @ influence, min(with_case, with_control)
    low, high = _wilson(value, value * (1 - value) / variance) if variance > 1e-20 and 0 < value < 1 else (value, value)
    # The variance knows nothing of the badly ranked patient who happened not to be sampled.
    unseen = Z**2 / (2 * fewest + Z**2)
    return Estimate(value, min(low, value * (1 - unseen)), max(high, value + (1 - value) * unseen), influence)


def _average(parts: list[Estimate], *, independent: bool = True) -> Estimate:
    """The mean of estimates, keeping the lopsidedness of their intervals."""
    count = len(parts)
    value, influence = sum(p.value for p in parts) / count, np.sum([p.influence for p in parts], axis=0) / count
    if isnan(value):
        return Estimate(nan, nan, nan, influence)
    apart = sum(p.influence @ p.influence for p in parts)
    scale = 1 / count if independent or not apart else sqrt(influence @ influence / apart)
    down, up = hypot(*(p.value - p.low for p in parts)), hypot(*(p.high - p.value for p in parts))
    return Estimate(value, max(value - scale * down, 0), min(value + scale * up, 1), influence)
