"""The bootstrap by patient, as weights on rows."""

import numpy as np
from scipy import sparse

RESAMPLES = 200
MAX_UNITS = 2048


def patient_weights(patients: np.ndarray, resamples: int = RESAMPLES, *, seed: int = 0) -> np.ndarray:
    """How often each row occurs in each resample of the patients: (1 + resamples, rows).

    `patients` holds codes from 0. Row 0 of the result is all ones, so one call to a metric gives the estimate
    and its resamples, ready for `interval`.
    """
    rng = np.random.default_rng(seed)
    count = int(patients.max()) + 1
    weights = np.ones((1 + resamples, len(patients)), dtype=np.float32)
    for row in weights[1:]:
        row[:] = np.bincount(rng.integers(count, size=count), minlength=count)[patients]
    return weights


def interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Estimate, low and high (95%) from values whose first axis follows `patient_weights`.

    Percentiles have no width when every resample agrees, so for a rate or a metric use `fusionlens.stats.estimates`.
    """
    low, high = np.nanpercentile(values[1:], [2.5, 97.5], axis=0)
    return values[0], low, high


class Bootstrap:
    """Resampled sums over groups of rows, in time and memory that do not grow with rows times resamples.

    Past `MAX_UNITS` patients, they are dealt at random into that many units, and the units are resampled. Units are
    as independent as their patients, so sums vary just as much.
    """

    def __init__(self, patients: np.ndarray, resamples: int = RESAMPLES, *, seed: int = 0) -> None:
        count = int(patients.max()) + 1
        self.patients = patients
        self.units = np.random.default_rng(seed).permutation(count)[patients] % MAX_UNITS
        weights = patient_weights(np.arange(min(count, MAX_UNITS)), resamples, seed=seed)
        self._weights = np.ascontiguousarray(weights.T)  # (units, 1 + resamples)

    def sums(self, values: np.ndarray, groups: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The sum of `values` in each group, (1 + resamples, groups). Both describe `rows`; row 0 is the sample."""
        shape = (int(groups.max()) + 1, len(self._weights))
        cells = sparse.coo_array((values.astype(np.float32), (groups, self.units[rows])), shape=shape)
        return (cells @ self._weights).T.astype(np.float64)
