"""One audited model on labelled rows, with the thresholds and curves that it would score them with."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from fusionlens.auditing.stored import StoredAudit
from fusionlens.missing.patterns import by_pattern
from fusionlens.models import EncodedCohort
from fusionlens.reliability import Reliability
from fusionlens.reliability.scores import DEFAULT
from fusionlens.stats.calibration import calibration
from fusionlens.stats.estimates import Estimate, area_under_roc, mean, measure


class Contender:
    """One side of a comparison: the model of `audit`, on the labelled rows that it has `encoded`."""

    def __init__(self, audit: StoredAudit, encoded: EncodedCohort) -> None:
        self.head = audit.model.head
        self.rows = self.head.rows_of(encoded.sample())
        self.curves = replace(audit.model.results.reliability.curves, score=DEFAULT)  # risks need no other score
        validation = audit.reference.sample("validation") if audit.reference else None
        self.reliability = Reliability.restore(self.head, self.curves, validation)

    def measures(self) -> dict[str, Estimate]:
        """AUROC, the rates at the model's own thresholds, and the Brier score of its calibrated risks."""
        rows = self.rows
        predictions = self._predicted["prediction"].to_numpy()
        metrics = measure(self.head.logits(rows.z), rows.labels, rows.patients, predictions)
        # A row that is out of range gets no risk. It is charged the base rates, so that refusing gains nothing.
        risks = self._risks(self._predicted)
        errors = np.where(np.isnan(risks), self.curves.class_shares, risks) - np.eye(self.head.classes)[rows.labels]
        shown = ["auroc", "balanced_accuracy"]
        if self.head.classes == 2:
            shown += ["sensitivity", "specificity"]
        return {name: metrics[name] for name in shown} | {"brier": mean(np.square(errors).sum(1) / 2, rows.patients)}

    def auroc(self, missing: Sequence[str]) -> Estimate:
        """With the inputs in `missing` taken away."""
        logits = self.head.logits_without(self.rows.z, self._mask(missing)[None])[0]
        return area_under_roc(logits, self.rows.labels, self.rows.patients)

    def calibration(self, patterns: Sequence[tuple[str, ...]]) -> pd.DataFrame:
        """The error of its risks as the rows were recorded, and then with each of `patterns` taken away."""
        stored = {curves.missing for curves in self.curves.patterns}
        lines: list[tuple[object, ...]] = [((), *self._error(self._predicted, np.arange(len(self.rows))))]
        for pattern in patterns:
            missing = self.rows.missing | self._mask(pattern)
            # Only rows that have a stored curve: fitting one for every other combination would take hours.
            occurring = by_pattern(missing & ~self._mask(self.curves.usual_gaps))
            groups = [rows for absent, rows in occurring if self.head.layout.named(absent) in stored]
            if groups:
                positions = np.concatenate(groups)
                predicted = self.reliability.predict(self.rows.z[positions], missing=missing[positions])
                lines.append((pattern, *self._error(predicted, positions)))
        return pd.DataFrame(lines, columns=["missing", "error", "low", "high"])

    @cached_property
    def _predicted(self) -> pd.DataFrame:
        return self.reliability.predict(self.rows.z, missing=self.rows.missing)

    def _mask(self, names: Sequence[str]) -> np.ndarray:
        return np.isin(self.head.layout.names, names)

    def _risks(self, predicted: pd.DataFrame) -> np.ndarray:
        if self.head.classes == 2:
            return np.column_stack([1 - predicted["risk"], predicted["risk"]])
        return predicted[[f"risk_{k}" for k in range(self.head.classes)]].to_numpy()

    def _error(self, predicted: pd.DataFrame, positions: np.ndarray) -> tuple[float, float, float]:
        """The calibration error, low and high, of the positive class's risk; with more classes, the predicted one's."""
        classes = np.ones(len(positions), int) if self.head.classes == 2 else predicted["prediction"].to_numpy()
        forecast = self._risks(predicted)[np.arange(len(positions)), classes]
        events = self.rows.labels[positions] == classes
        result = calibration(forecast, events, self.rows.patients[positions], seed=self.curves.seed)
        return result.error, result.low, result.high
