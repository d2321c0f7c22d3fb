"""When a measure changed: the stretch of periods that differs most from the rest, allowing for the search.

Each stretch is scored by the difference of its mean from that of the other periods, in standard errors. A lasting
change runs to the last period. Its critical value is Worsley's (1982) bound for the largest of a chain of correlated
scores. A passing change ends earlier, and its critical value is Bonferroni's.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import sparse
from scipy.special import ndtr, owens_t

from fusionlens.stats.estimates import Z

Triple = tuple[float, float, float]

_PASSING_SHARE = 0.1  # of the false alarms that are allowed
_RECOVERY = 9  # how much more a passing change must explain than a lasting one, in squared standard errors


@dataclass(frozen=True)
class Series:
    """A measure in each of several periods.

    Attributes:
        values: (periods,).
        covariance: (periods, periods), of the values' errors if nothing changed.
        weights: (periods,), each period's say in a mean.
    """

    values: np.ndarray
    covariance: np.ndarray
    weights: np.ndarray

    def mean(self, periods: np.ndarray) -> Triple:
        """The mean over the periods in this mask, with its 95% interval."""
        shares = self.weights * periods / self.weights[periods].sum()
        return self._estimate(shares)

    def difference(self, periods: np.ndarray) -> Triple:
        """The mean over the periods in this mask less that over the others, with its 95% interval."""
        return self._estimate(self.contrasts(periods[None])[0])

    def contrasts(self, stretches: np.ndarray) -> np.ndarray:
        """For masks (stretches, periods), the factors on `values` that give each one's `difference`."""
        inside, outside = self.weights * stretches, self.weights * ~stretches
        return inside / inside.sum(1, keepdims=True) - outside / outside.sum(1, keepdims=True)

    def _estimate(self, factors: np.ndarray) -> Triple:
        value = float(factors @ self.values)
        margin = Z * float(np.sqrt(max(factors @ self.covariance @ factors, 0)))
        return value, value - margin, value + margin


@dataclass(frozen=True)
class ChangePoint:
    """Periods from `start` up to `stop`, which differ from the others.

    Attributes:
        earliest, latest: the 95% range for `start`.
        usual, changed: the mean of the other periods and of these, each with its interval.
        score: the difference, in standard errors.
    """

    start: int
    stop: int
    earliest: int
    latest: int
    usual: Triple
    changed: Triple
    score: float


def find_change(series: Series, false_alarms: float, margin: float, *, falls_only: bool = False) -> ChangePoint | None:
    """The clearest change in `series`, if there is one.

    Args:
        false_alarms: the chance of finding one where nothing changed, over all the dates that are tried.
        margin: the least change that matters.

    Returns:
        The change, or None.

    Example:
        >>> aurocs = Series(np.array([0.81, 0.79, 0.8, 0.7, 0.71]), np.eye(5) * 0.02**2, weights=np.ones(5))
        >>> find_change(aurocs, false_alarms=0.05, margin=0.03).start
        3
    """
    count = len(series.values)
    if count < 2 or np.ptp(series.values) < margin:
        return None
    starts, stops, stretches = _stretches(count)
    contrasts = series.contrasts(stretches)
    differences = contrasts @ series.values
    spread = contrasts @ series.covariance
    errors = np.sqrt(np.maximum((spread * contrasts).sum(1), 1e-24))
    scores = -differences / errors if falls_only else np.abs(differences) / errors
    lasts = stops == count
    one_side = false_alarms if falls_only else false_alarms / 2

    matters = np.abs(differences) >= margin
    lasting, passing = (np.where(kind & matters, scores, 0) for kind in (lasts, ~lasts))
    neighbours = (spread[lasts][:-1] * contrasts[lasts][1:]).sum(1) / (errors[lasts][:-1] * errors[lasts][1:])
    has_lasting = _chance_of_largest(lasting.max(), neighbours) < one_side * (1 - _PASSING_SHARE)
    has_passing = passing.any() and ndtr(-passing.max()) * np.count_nonzero(~lasts) < one_side * _PASSING_SHARE
    if has_passing and (not has_lasting or passing.max() ** 2 - lasting.max() ** 2 > _RECOVERY):
        # Where the last periods could as well belong to the change, nothing shows that it has ended.
        has_ended = passing.max() ** 2 - scores[lasts].max().clip(0) ** 2 > _RECOVERY
        best = (passing if has_ended or not lasting.any() else lasting).argmax()
    elif has_lasting:
        best = lasting.argmax()
    else:
        return None

    rivals = np.flatnonzero((stops == stops[best]) & matters & (differences * differences[best] > 0))
    likelihoods = np.exp((scores[rivals] ** 2 - scores[rivals].max() ** 2) / 2)
    earliest, likeliest, latest = rivals[np.searchsorted(likelihoods.cumsum() / likelihoods.sum(), [0.025, 0.5, 0.975])]
    return ChangePoint(
        start=int(starts[likeliest]),
        stop=int(stops[likeliest]),
        earliest=int(starts[earliest]),
        latest=int(starts[latest]),
        usual=series.mean(~stretches[likeliest]),
        changed=series.mean(stretches[likeliest]),
        score=float(scores[best]),
    )


def covariance_by_patient(
    residuals: np.ndarray, factors: np.ndarray, periods: np.ndarray, patients: np.ndarray, count: int
) -> np.ndarray:
    """The covariance (count, count) of estimates that each err by the sum of `factors * residuals` over its period.

    All periods are taken to share how a patient's rows go together: one correlation within a period, and one between
    periods. A period's own few rows would tell those too roughly.

    Args:
        residuals: (rows,), with mean 0 and variance 1.
        periods, patients: (rows,), codes from 0.
    """
    own_variance = np.bincount(periods, factors**2, count)
    if np.bincount(patients).max() == 1:
        return np.diag(own_variance)

    def by_patient_and_period(values: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((values, (patients, periods)), shape=(patients.max() + 1, count))

    loads = by_patient_and_period(factors)
    errors = by_patient_and_period(factors * residuals)
    pairs = (loads.T @ loads).toarray() - np.diag(own_variance)
    products = (errors.T @ errors).toarray() - np.diag(np.bincount(periods, (factors * residuals) ** 2, count))
    is_same_period = np.eye(count, dtype=bool)
    within, between = (
        np.clip(products[cells].sum() / max(pairs[cells].sum(), 1e-12 * own_variance.sum(), 1e-300), 0, 1)
        for cells in (is_same_period, ~is_same_period)
    )
    if np.trace(pairs) < pairs.sum() / count:  # few return within a period, and those are no less alike
        within = max(within, between)
    return np.diag(own_variance) + pairs * np.where(is_same_period, within, min(between, within, 0.95))


@cache
def _stretches(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The start, the stop and the mask of every stretch that leaves out the first period, ordered by start."""
    starts, stops = np.triu_indices(count, 1)
    starts, stops = starts + 1, stops + 1
    places = np.arange(count)
    return starts, stops, (places >= starts[:, None]) & (places < stops[:, None])


def _chance_of_largest(score: float, neighbours: np.ndarray) -> float:
    """At most the chance that any of a chain of normal scores exceeds `score`, given its neighbours' correlations."""
    neighbours = neighbours.clip(-0.999, 1)
    return float(ndtr(-score) + 2 * owens_t(score, np.sqrt((1 - neighbours) / (1 + neighbours))).sum())
