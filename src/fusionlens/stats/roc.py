"""The ROC curve, with a band from resampling patients."""

import numpy as np
import pandas as pd

from fusionlens.stats.estimates import Z
from fusionlens.stats.resampling import Bootstrap, interval

_THRESHOLDS = 500  # for each class; more would not show in a figure


def roc_band(score: np.ndarray, y: np.ndarray, patients: np.ndarray, *, seed: int = 0) -> pd.DataFrame:
    """The `sensitivity`, with a pointwise 95% band (`low`, `high`), at 201 rates of `false_positives`.

    A higher `score` stands for class 1, and both classes must occur. `patients` holds codes from 0.
    """
    quantiles = np.linspace(0, 1, _THRESHOLDS)
    edges = np.unique([np.quantile(-score[y == k], quantiles, method="lower") for k in (0, 1)])
    places = np.searchsorted(edges, -score)
    bootstrap = Bootstrap(patients, seed=seed)

    def flagged(label: int) -> np.ndarray:
        """How many rows of a class are predicted positive, from none to all: (1 + resamples, thresholds)."""
        return np.pad(bootstrap.sums(y == label, places).cumsum(1), ((0, 0), (1, 0)))

    grid = np.linspace(0, 1, 201)
    curves = [
        np.interp(grid, controls / controls[-1], cases / cases[-1])
        for controls, cases in zip(flagged(0), flagged(1), strict=True)
        if controls[-1] and cases[-1]
    ]
    sensitivity, low, high = interval(np.array(curves))
    # Resamples know nothing of the badly ranked case who happened not to be sampled.
    unseen = Z**2 / (len(np.unique(patients[y == 1])) + Z**2)
    low = np.minimum(low, sensitivity * (1 - unseen))
    high = np.maximum(high, sensitivity + (1 - sensitivity) * unseen)
    low[-1] = sensitivity[-1]  # where everyone is flagged
    return pd.DataFrame({"false_positives": grid, "sensitivity": sensitivity, "low": low, "high": high})
