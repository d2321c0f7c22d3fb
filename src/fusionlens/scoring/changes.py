"""Whether performance, importance and calibration still hold: one set of results against another."""

import numpy as np
import pandas as pd

from fusionlens.performance.trends import FALL
from fusionlens.reliability import ReliabilityEvaluation
from fusionlens.stats.estimates import independent_difference, wilson

RATE_MARGIN = 0.1  # in sensitivity or specificity
SHARE_MARGIN = 0.1  # in an input's share of importance


def changes(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """`before`, `after` and `change`, each with `_low` and `_high`.

    Both tables hold a value, a low and a high in each row, measured on different patients.
    """
    old = before.to_numpy(float)
    new = after.reindex(before.index).to_numpy(float)
    change = [independent_difference(later, earlier) for earlier, later in zip(old, new, strict=True)]
    columns = [f"{name}{end}" for name in ("before", "after", "change") for end in ("", "_low", "_high")]
    return pd.DataFrame(np.hstack([old, new, change]), before.index, columns)


def performance_holds(change: pd.DataFrame) -> bool | None:
    """False after a clear fall that matters; True where a fall in AUROC that matters is ruled out; else None."""
    margins = pd.Series({"auroc": FALL, "sensitivity": RATE_MARGIN, "specificity": RATE_MARGIN})
    metrics = change.loc[margins.index]
    if ((metrics["change"] < -margins) & (metrics["change_high"] < 0)).any():
        return False
    return True if change.loc["auroc", "change_low"] > -FALL else None


def importance_holds(change: pd.DataFrame) -> bool | None:
    """False after a clear move of any input's share that matters; True where twice that is ruled out; else None."""
    if len(moved_shares(change)):
        return False
    return True if (change[["change_low", "change_high"]].abs() < 2 * SHARE_MARGIN).all(axis=None) else None


def calibration_holds(results: ReliabilityEvaluation) -> bool | None:
    """Whether both reliability and risk are calibrated; None if there are too few patients to tell.

    Too much risk and too little can cancel in reliability, where both predictions share a bin.
    """
    verdicts = [calibration.holds for calibration in (results.calibration, results.risk) if calibration is not None]
    if False in verdicts:
        return False
    return True if all(verdicts) else None


def moved_shares(change: pd.DataFrame) -> pd.DataFrame:
    """The rows of `change` whose move is clear and matters, the largest first."""
    clear = (change["change_low"] > 0) | (change["change_high"] < 0)
    return change[clear & (change["change"].abs() > SHARE_MARGIN)].sort_values("change", key=abs, ascending=False)


def audited_flag_rate(results: ReliabilityEvaluation) -> tuple[float, float] | None:
    """The share of rows that were flagged, and the patients behind it. None with over two classes."""
    if len(results.confusion) > 2:
        return None
    return sum(counts[1] for counts in results.confusion) / results.rows, results.patients


def share_with_interval(share: float, patients: float) -> tuple[float, float, float]:
    """A share of so many independent patients, with Wilson's interval."""
    low, high = wilson(share, patients)
    return share, float(low), float(high)
