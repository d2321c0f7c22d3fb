"""Curves and test rows as tables that can be stored and drawn."""

import numpy as np
import pandas as pd

from fusionlens.reliability.curve import Curve
from fusionlens.reliability.curves import of_call
from fusionlens.stats.calibration import binned_rates, equal_count_bins

_POINTS = 40
_ROWS_A_DOT, _DOTS = 25, 8


def trace(score: str, curves: tuple[Curve, ...], cut: float) -> pd.DataFrame:
    """Each call's curve: `score`, `call`, `value` of the property, `reliability`, `low` and `high`."""
    parts = []
    for call in range(max(len(curves), 2)):
        curve = curves[call % len(curves)]
        start, end = curve.points[0], curve.points[-1]
        if len(curves) == 1:  # one curve of risk serves both calls, each on its own side of the cut
            start, end = (max(start, cut), end) if call else (start, min(end, cut))
        points = np.array(curve.points)
        values = np.unique(np.r_[np.linspace(start, end, _POINTS), points[(points > start) & (points < end)]])
        band = of_call(curve.band(values), np.full(len(values), call)) if len(curves) == 1 else curve.band(values)
        part = pd.DataFrame(
            {"score": score, "call": call, "value": values}
            | dict(zip(("reliability", "low", "high"), band, strict=True))
        )
        parts.append(part if start <= end else part.iloc[:0])
    return pd.concat(parts, ignore_index=True)


def dots(score: str, values: np.ndarray, calls: np.ndarray, right: np.ndarray, patients: np.ndarray) -> pd.DataFrame:
    """Each call's rows in bins of the property: `score`, `call`, `value`, `rows`, `observed`, `low` and `high`."""
    parts = []
    for call in np.unique(calls):
        mine = calls == call
        bins = equal_count_bins(values[mine], int(np.clip(mine.sum() // _ROWS_A_DOT, 1, _DOTS)))
        parts.append(binned_rates(values[mine], right[mine], patients[mine], bins).assign(score=score, call=call))
    return pd.concat(parts, ignore_index=True)
