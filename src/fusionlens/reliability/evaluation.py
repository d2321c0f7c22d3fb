"""Predictions and their stated reliability, judged on labelled rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.head import CheckedSample
from fusionlens.reliability.breakdowns import by_coverage, by_prediction, by_subgroup
from fusionlens.stats.calibration import Calibration, calibration, equal_count_bins
from fusionlens.stats.estimates import mean, measure
from fusionlens.stats.metrics import confusion_counts
from fusionlens.stats.resampling import Bootstrap

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEW_PATIENTS = 100
FEW_OF_A_CLASS = 20
_TEST_BIN_COUNTS = (5, 10, 20, 40)


@dataclass(frozen=True)
class ReliabilityEvaluation:
    """How well predictions and their reliability hold on test rows. `Reliability.evaluate` has an example.

    It holds aggregates only. Each row was predicted at the threshold of its own pattern of absence.

    Attributes:
        rows, patients: of the test set.
        out_of_range: the rows that were given no reliability.
        table: one row of figures of merit: granularity (`lowest`, `highest`), convergence (`stated` against
            `accuracy`), generalisation (`rmse`), the calibration `error` and the `brier` score.
        calibration: stated reliability against accuracy.
        risk: calibrated risk against outcome, for two classes.
        performance: a row a metric: `value`, `low`, `high`.
        confusion: counts, true classes by predicted classes.
        calls: a row a predicted class: its `rows`, their mean `stated` reliability and their `accuracy`.
        coverage: performance on the rest, for each share of the least reliable rows that is `deferred`.
        subgroups: a row for each `level` of each `column` of `groups`. None has fewer than 11 patients.
        notes: what a reader must know, such as that there were too few rows.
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
        """Draw the stated reliability against how often predictions were right.

        Returns:
            A Matplotlib figure.

        Example:
            >>> import fusionlens as fl
            >>> z = np.random.default_rng(0).normal(size=(100, 2))
            >>> y = z[:, 0] > 0
            >>> head = fl.FusionHead(lambda rows: rows[:, 0], {"lactate": 1, "age": 1}, train=z)
            >>> fl.Reliability(head).fit(z, y).evaluate(z, y).plot().axes[0].get_xlabel()
            'Stated reliability'
        """
        from fusionlens.reliability.plots import plot_calibration

        return plot_calibration({"test rows": self.calibration}, "Stated reliability", "Predictions that were right")

    def _repr_html_(self) -> str:
        return self.table.to_html(index=False, float_format="{:.3f}".format) + " ".join(self.notes)


def evaluate(
    rows: CheckedSample, logits: np.ndarray, predicted: pd.DataFrame, groups: pd.DataFrame | None, seed: int
) -> ReliabilityEvaluation:
    """Judge `predicted`, the table that `Reliability.predict` gave for `rows`, against their labels."""
    y = rows.labels
    patients = rows.patients
    classes = max(logits.shape[1], 2)
    predictions = predicted["prediction"].to_numpy()
    reliability = predicted["reliability"].to_numpy()
    right = predictions == y
    metrics = {name: estimate.triple for name, estimate in measure(logits, y, patients, predictions).items()}
    calibrated = calibration(reliability, right, patients, seed=seed)
    subgroups = None
    if groups is not None and not groups.empty:
        subgroups = by_subgroup(rows, logits, predictions, reliability, groups)
    return ReliabilityEvaluation(
        rows=len(rows),
        patients=rows.patient_count,
        out_of_range=int(predicted["out_of_range"].sum()),
        table=pd.DataFrame([merits(reliability, right, patients, calibrated, seed)]),
        calibration=calibrated,
        risk=calibration(predicted["risk"].to_numpy(), y == 1, patients, seed=seed) if classes == 2 else None,
        performance=pd.DataFrame.from_dict(metrics, "index", columns=["value", "low", "high"]),
        confusion=tuple(map(tuple, confusion_counts(y, predictions, classes).tolist())),
        calls=by_prediction(rows, predictions, reliability, classes),
        coverage=by_coverage(rows, predictions, reliability, classes, seed),
        subgroups=subgroups,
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
    bootstrap = Bootstrap(patients, seed=seed)
    errors = []
    for count in _TEST_BIN_COUNTS:
        bins = equal_count_bins(reliability, count)
        sizes = bootstrap.sums(np.ones(len(bins)), bins)[1:]
        gaps = bootstrap.sums(right - reliability, bins)[1:]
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
    """A sentence if these rows are too few to tell much. `which` is what the sentence calls them."""
    rarest = min(rows.patients_by_class(classes))
    if rows.labels.min() == rows.labels.max():
        return (f"The {which} rows hold only one class: too little to tell how reliable the model is.",)
    if rows.patient_count < FEW_PATIENTS or rarest < FEW_OF_A_CLASS:
        return (
            f"The {which} rows hold {rows.patient_count:,} patients, {privacy.count_text(rarest)} of the rarest class: "
            "too few to tell reliability closely. Read the bands, not the numbers.",
        )
    return ()
