"""How unlike the training rows a row is."""

from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from fusionlens.head import FeaturePredictor, Moments

_CHUNK = 8192
_MAX_ROWS = 20_000  # plenty for the quantile that sets the limits
_QUANTILE = 0.995
_MARGIN = 1.2
_LEAST_STANDARD_SCORE = 6.0  # that can put a row out of range


class Whitener:
    """Maps rows to coordinates whose length is the Mahalanobis distance from the training rows, over `columns`.

    One-hot blocks make the covariance singular, so the correlations are shrunk. Shrinking those, and not the
    covariance, leaves the result the same in any units.
    """

    def __init__(self, moments: Moments, columns: np.ndarray | None = None) -> None:
        self.columns = np.arange(len(moments.mean)) if columns is None else np.flatnonzero(columns)
        self.mean = moments.mean[self.columns]
        spread = np.sqrt(np.diag(moments.covariance)[self.columns])
        width = len(self.columns)
        self.scale = np.where(spread > 1e-10 * np.abs(self.mean), spread, np.maximum(np.abs(self.mean), 1))
        shrinkage = max(width / (width + moments.count), 0.01)
        correlation = moments.covariance[np.ix_(self.columns, self.columns)]  # a copy, which is changed in place
        correlation *= (1 - shrinkage) / self.scale
        correlation /= self.scale[:, None]
        np.fill_diagonal(correlation, 1)
        self._factor = cholesky(correlation.T, lower=True, overwrite_a=True)

    def standardised(self, z: np.ndarray) -> np.ndarray:
        return (z[:, self.columns] - self.mean) / self.scale

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return solve_triangular(self._factor, self.standardised(z).T, lower=True, check_finite=False).T

    def distances(self, z: np.ndarray) -> np.ndarray:
        """Each row's Mahalanobis distance, and its largest standard score: (rows, 2).

        One wild value hardly moves a distance over many columns, hence the second.
        """
        distances = np.empty((len(z), 2))
        for start in range(0, len(z), _CHUNK):
            rows = slice(start, start + _CHUNK)
            distances[rows, 0] = np.linalg.norm(self(z[rows]), axis=1)
            distances[rows, 1] = np.abs(self.standardised(z[rows])).max(1, initial=0)
        return distances

    def limits(self, z: np.ndarray) -> tuple[float, float]:
        """The `distances` past which a row is unlike these validation rows: well beyond all but their oddest few."""
        distances = self.distances(z[:: 1 + len(z) // _MAX_ROWS])
        # The farthest of a few rows is not yet the edge of their kind.
        joint, single = np.quantile(distances, _QUANTILE, axis=0, method="higher") * (_MARGIN + 10 / len(z))
        return float(joint), max(float(single), _LEAST_STANDARD_SCORE)


_kept: WeakKeyDictionary[FeaturePredictor, dict[bool, Whitener]] = WeakKeyDictionary()


def whitener_for(predictor: FeaturePredictor, pattern: np.ndarray) -> Whitener:
    """The whitener over the inputs that a pattern of absence (inputs,) leaves.

    For thousands of columns one takes seconds to make, and is as large as the covariance. So two are kept for as long
    as the predictor lives: that for all inputs, and the latest of the others.
    """
    columns = ~pattern[predictor.layout.owner]
    kept = _kept.setdefault(predictor, {})
    is_complete = not pattern.any()
    whitener = kept.get(is_complete)
    if whitener is None or not np.array_equal(whitener.columns, np.flatnonzero(columns)):
        whitener = kept[is_complete] = Whitener(predictor.moments, columns)
    return whitener
