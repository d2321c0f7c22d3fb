"""Curves and test rows as tables that can be stored and drawn."""

import numpy as np
import pandas as pd

from fusionlens.reliability.curve_fitting import Curve
from fusionlens.reliability.state import of_prediction
from fusionlens.stats.calibration import binned_rates, equal_count_bins

_POINTS = 40
_ROWS_A_DOT = 25
_DOTS = 8


def trace(score: str, curves: tuple[Curve, ...], cut: float) -> pd.DataFrame:
    """Each predicted class's curve: `score`, the class as `call`, the score's `value`, `reliability`, `low`, `high`.

    A lone curve is one of the risk. It serves both classes, each on its own side of the log-odds `cut`.
    """
    is_risk = len(curves) == 1
    parts = []
    for label in range(2 if is_risk else len(curves)):
        curve = curves[0 if is_risk else label]
        points = np.array(curve.points)
        start, end = points[0], points[-1]
        if is_risk and label == 1:
            start = max(start, cut)
        elif is_risk:
            end = min(end, cut)
        values = np.union1d(np.linspace(start, end, _POINTS), points[(points > start) & (points < end)])
        band = curve.band(values)
        if is_risk:
            band = of_prediction(band, np.full(len(values), label))
        part = pd.DataFrame(
            {"score": score, "call": label, "value": values, "reliability": band[0], "low": band[1], "high": band[2]}
        )
        parts.append(part if start <= end else part.iloc[:0])
    return pd.concat(parts, ignore_index=True)


def dots(
    score: str, values: np.ndarray, predictions: np.ndarray, right: np.ndarray, patients: np.ndarray
) -> pd.DataFrame:
    """Each predicted class's rows in bins of the score: `score`, `call`, `value`, `rows`, `observed`, `low`, `high`."""
    parts = []
    for label in np.unique(predictions):
        members = predictions == label
        bin_count = int(np.clip(members.sum() // _ROWS_A_DOT, 1, _DOTS))
        bins = equal_count_bins(values[members], bin_count)
        rates = binned_rates(values[members], right[members], patients[members], bins)
        parts.append(rates.assign(score=score, call=label))
    return pd.concat(parts, ignore_index=True)
