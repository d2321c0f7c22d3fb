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
    def __init__(self, audited: StoredAudit, features: EncodedCohort) -> None:
        self.head = audited.model.head
        self.rows = self.head.rows_of(features.sample())
        self.curves = replace(audited.model.results.reliability.curves, score=DEFAULT)  # risks need no other score
        held_out = audited.reference.sample("validation") if audited.reference else None
        self.reliability = Reliability.restore(self.head, self.curves, held_out)

    def measures(self) -> dict[str, Estimate]:
        rows, calls = self.rows, self._predicted["prediction"].to_numpy()
        found = measure(self.head.logits(rows.z), rows.labels, rows.patients, calls)
        # A row that is out of range gets no risk. It is charged the base rates, so that refusing gains nothing.
        risks = self._risks(self._predicted)
        errors = np.where(np.isnan(risks), self.curves.class_shares, risks) - np.eye(self.head.classes)[rows.labels]
        shown = ["auroc", "balanced_accuracy", *(["sensitivity", "specificity"] if self.head.classes == 2 else [])]
        return {name: found[name] for name in shown} | {"brier": mean(np.square(errors).sum(1) / 2, rows.patients)}

    def auroc(self, missing: Sequence[str]) -> Estimate:
        logits = self.head.logits_without(self.rows.z, self._mask(missing)[None])[0]
        return area_under_roc(logits, self.rows.labels, self.rows.patients)

    def calibration(self, patterns: Sequence[tuple[str, ...]]) -> pd.DataFrame:
        """The error of its risks as the rows were recorded, and then with each of `patterns` taken away."""
        stored = {curves.missing for curves in self.curves.patterns}
        lines: list[tuple[object, ...]] = [((), *self._error(self._predicted, np.arange(len(self.rows))))]
        for pattern in patterns:
            missing = self.rows.missing | self._mask(pattern)
            # Only rows that have a stored curve: fitting one for every other combination would take hours.
            found = by_pattern(missing & ~self._mask(self.curves.usual_gaps))
            groups = [rows for absent, rows in found if self.head.layout.named(absent) in stored]
            if groups:
                at = np.concatenate(groups)
                lines.append(
                    (pattern, *self._error(self.reliability.predict(self.rows.z[at], missing=missing[at]), at))
                )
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

    def _error(self, predicted: pd.DataFrame, at: np.ndarray) -> tuple[float, float, float]:
        """Of the risk of the positive class; with more classes, of the one called."""
        judged = np.ones(len(at), int) if self.head.classes == 2 else predicted["prediction"].to_numpy()
        forecast = self._risks(predicted)[np.arange(len(at)), judged]
        found = calibration(forecast, self.rows.labels[at] == judged, self.rows.patients[at], seed=self.curves.seed)
        return found.error, found.low, found.high
