"""The bootstrap by patient, as weights on rows."""

import numpy as np

RESAMPLES = 200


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
    """Estimate, low and high (95%) from values whose first axis follows `patient_weights`."""
    low, high = np.nanpercentile(values[1:], [2.5, 97.5], axis=0)
    return values[0], low, high
