"""Calls and their stated reliability, judged on labelled rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fusionlens.head import CheckedSample
from fusionlens.reliability.breakdowns import by_call, by_coverage, by_subgroup
from fusionlens.stats.calibration import Calibration, calibration, equal_count_bins
from fusionlens.stats.estimates import mean, measure
from fusionlens.stats.resampling import Bootstrap

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEW_PATIENTS, FEW_OF_A_CLASS = 100, 20
_TEST_BIN_COUNTS = (5, 10, 20, 40)


@dataclass(frozen=True)
class ReliabilityEvaluation:
    """Aggregates only. Each row was called at the threshold of its own pattern of absence.

    Attributes:
        table: the curve's figures of merit, as from `merits`.
        calibration: stated reliability against accuracy. `risk`: calibrated risk against outcome, for two classes.
        performance: a row a metric: `value`, `low`, `high`. `confusion`: counts, true classes by calls.
        calls, coverage, subgroups: as from `by_call`, `by_coverage` and `by_subgroup`.
    """

    rows: int
    patients: int
    out_of_range: int
    table: pd.DataFrame
    calibration: Calibration
    risk: Calibration | None
    performance: pd.DataFrame
    confusion: tuple[tuple[int, ...], ...]
    calls: pd.DataFrame
    coverage: pd.DataFrame
    subgroups: pd.DataFrame | None
    notes: tuple[str, ...]

    def plot(self) -> Figure:
        from fusionlens.reliability.plots import plot_calibration

        return plot_calibration({"test rows": self.calibration}, "Stated reliability", "Calls that were right")

    def _repr_html_(self) -> str:
        return self.table.to_html(index=False, float_format="{:.3f}".format) + " ".join(self.notes)


def evaluate(
    rows: CheckedSample, logits: np.ndarray, predicted: pd.DataFrame, groups: pd.DataFrame | None, seed: int
) -> ReliabilityEvaluation:
    """`predicted` is what `Reliability.predict` gave for `rows`."""
    y, patients, classes = rows.labels, rows.patients, max(logits.shape[1], 2)
    calls, reliability = predicted["prediction"].to_numpy(), predicted["reliability"].to_numpy()
    metrics = {name: estimate.triple for name, estimate in measure(logits, y, patients, calls).items()}
    confusion = np.bincount(y * classes + calls, minlength=classes**2).reshape(classes, classes)
    calibrated = calibration(reliability, calls == y, patients, seed=seed)
    return ReliabilityEvaluation(
        rows=len(rows),
        patients=rows.patient_count,
        out_of_range=int(predicted["out_of_range"].sum()),
        table=pd.DataFrame([merits(reliability, calls == y, patients, calibrated, seed)]),
        calibration=calibrated,
        risk=calibration(predicted["risk"].to_numpy(), y == 1, patients, seed=seed) if classes == 2 else None,
        performance=pd.DataFrame.from_dict(metrics, "index", columns=["value", "low", "high"]),
        confusion=tuple(map(tuple, confusion.tolist())),
        calls=by_call(rows, calls, reliability, classes),
        coverage=by_coverage(rows, calls, reliability, classes, seed),
        subgroups=None if groups is None or groups.empty else by_subgroup(rows, logits, calls, reliability, groups),
        notes=too_little(rows, classes, "test"),
    )


def merits(
    reliability: np.ndarray, right: np.ndarray, patients: np.ndarray, calibrated: Calibration, seed: int
) -> dict[str, Any]:
    """The dissertation's three criteria, and two more.

    Granularity is the `lowest` and `highest` reliability given. Convergence is that one bin gives the overall accuracy:
    the mean `stated` against `accuracy`. Generalisation is the weighted `rmse` against binned, resampled rows. Then
    come the calibration `error` with its `noise`, and the `brier` score, which rewards calibration and granularity.
    """
    known = ~np.isnan(reliability)
    if not known.any():
        return {"error": np.nan}
    reliability, right, patients = reliability[known], right[known], patients[known]
    bootstrap, errors = Bootstrap(patients, seed=seed), []
    for count in _TEST_BIN_COUNTS:
        bins = equal_count_bins(reliability, count)
        sizes, gaps = (bootstrap.sums(values, bins)[1:] for values in (np.ones(len(bins)), right - reliability))
        errors.append((gaps**2 / np.maximum(sizes, 1)).sum() / sizes.sum())
    return {
        "lowest": reliability.min(),
        "highest": reliability.max(),
        "stated": reliability.mean(),
        "accuracy": right.mean(),
        "rmse": np.sqrt(np.mean(errors)),
        "error": calibrated.error,
        "error_low": calibrated.low,
        "error_high": calibrated.high,
        "noise": calibrated.noise,
        **mean((right - reliability) ** 2, patients).columns("brier"),
    }


def too_little(rows: CheckedSample, classes: int, which: str) -> tuple[str, ...]:
    """A sentence if these rows are too few to tell much."""
    patients, rarest = rows.patient_count, min(rows.patients_by_class(classes))
    if rows.labels.min() == rows.labels.max():
        return (f"The {which} rows hold only one class: too little to tell how reliable the model is.",)
    if patients < FEW_PATIENTS or rarest < FEW_OF_A_CLASS:
        return (
            f"The {which} rows hold {patients:,} patients, {rarest:,} of the rarest class: too few to tell "
            "reliability closely. Read the bands, not the numbers.",
        )
    return ()
