"""The ROC curve, with a band from resampling patients."""

import numpy as np
import pandas as pd

from fusionlens.stats.resampling import Bootstrap, interval

_THRESHOLDS = 500  # for each class; more would not show in a figure


def roc_band(score: np.ndarray, y: np.ndarray, patients: np.ndarray, *, seed: int = 0) -> pd.DataFrame:
    """The `sensitivity`, with a pointwise 95% band (`low`, `high`), at 201 rates of `false_positives`.

    A higher `score` stands for class 1, and both classes must occur. `patients` holds codes from 0.
    """
    quantiles = np.linspace(0, 1, _THRESHOLDS)
    edges = np.unique([np.quantile(-score[y == k], quantiles, method="lower") for k in (0, 1)])
    places, bootstrap = np.searchsorted(edges, -score), Bootstrap(patients, seed=seed)
    false, true = (np.pad(bootstrap.sums(y == k, places).cumsum(1), ((0, 0), (1, 0))) for k in (0, 1))
    grid = np.linspace(0, 1, 201)
    curves = [np.interp(grid, f / f[-1], t / t[-1]) for f, t in zip(false, true, strict=True) if f[-1] and t[-1]]
    sensitivity, low, high = interval(np.array(curves))
    return pd.DataFrame({"false_positives": grid, "sensitivity": sensitivity, "low": low, "high": high})
