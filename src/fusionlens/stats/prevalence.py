"""What two rates, one among the cases and one among the other rows, come to at a stated prevalence.

Each interval is put together from the two rates' own, by Zou and Donner's method of recovering variance estimates
(2008). So it keeps their lopsidedness, and allows for patients who have rows of both classes. The prevalence is taken
as exact.
"""

from math import exp, inf, isnan, log, nan, sqrt

import numpy as np

from fusionlens.stats.estimates import Estimate

Triple = tuple[float, float, float]  # a value, and the low and high ends of its 95% interval


def likelihood_ratio(among_cases: Estimate, among_others: Estimate) -> Triple:
    """How many times likelier an event is for a case. It is infinite if no other row has it, and NaN if no row does."""
    first, second = among_cases, among_others
    if isnan(first.value + second.value) or not (first.value or second.value):
        return nan, nan, nan
    if not second.value:
        return inf, first.value / second.high, inf
    if not first.value:
        return 0.0, 0.0, first.high / second.value
    correlation = -_correlation(first, second)
    down = _joined(log(first.value / first.low), log(second.high / second.value), correlation)
    up = _joined(log(first.high / first.value), log(second.value / second.low), correlation)
    ratio = first.value / second.value
    return ratio, ratio * exp(-down), ratio * exp(up)


def risk_at(among_cases: Estimate, among_others: Estimate, prevalence: float) -> Triple:
    """The share of cases among the rows that have an event: for being flagged, the positive predictive value.

    >>> from fusionlens.stats.estimates import rate
    >>> rows = np.arange(100)
    >>> np.round(risk_at(rate(rows < 90, rows), rate(rows >= 90, rows), prevalence=0.1)[0], 2).item()
    0.5
    """
    odds = prevalence / (1 - prevalence)
    ratios = likelihood_ratio(among_cases, among_others)
    value, low, high = (1.0 if ratio == inf else odds * ratio / (1 + odds * ratio) for ratio in ratios)
    return value, low, high


def share_at(among_cases: Estimate, among_others: Estimate, prevalence: float) -> Triple:
    """The share of all rows that have an event: for being flagged, the flag rate."""
    first, second = among_cases, among_others
    rest = 1 - prevalence
    correlation = _correlation(first, second)
    value = prevalence * first.value + rest * second.value
    down = _joined(prevalence * (first.value - first.low), rest * (second.value - second.low), correlation)
    up = _joined(prevalence * (first.high - first.value), rest * (second.high - second.value), correlation)
    return value, max(value - down, 0), min(value + up, 1)


def _joined(first: float, second: float, correlation: float) -> float:
    """The error of a sum, from those of its two parts."""
    return sqrt(max(first**2 + second**2 + 2 * correlation * first * second, 0))


def _correlation(first: Estimate, second: Estimate) -> float:
    lengths = float(np.linalg.norm(first.influence) * np.linalg.norm(second.influence))
    return float(first.influence @ second.influence) / lengths if lengths > 1e-20 else 0.0
