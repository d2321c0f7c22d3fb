"""Labelled rows with what a stored model says of them, and the audit's chapters on those rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit

from fusionlens import privacy
from fusionlens.auditing.outcomes import pooled_traits, readable_values
from fusionlens.auditing.questions.benefit import benefit_chapter
from fusionlens.auditing.questions.calibration import calibration_chapter
from fusionlens.auditing.questions.failing_groups import failing_group_chapter
from fusionlens.auditing.questions.periods import periods_chapter
from fusionlens.auditing.questions.shortcuts import shortcut_chapter
from fusionlens.auditing.questions.subgroups import subgroup_chapters
from fusionlens.auditing.stored import AuditedModel
from fusionlens.cohort import DATE
from fusionlens.fairness import Outcomes, Subgroups, find_shortcuts, search_failing_groups
from fusionlens.fairness.subgroups import judge_outcomes
from fusionlens.head import Folds
from fusionlens.models import EncodedCohort
from fusionlens.performance.calibration import measure_calibration
from fusionlens.performance.decision_curve import measure_benefit
from fusionlens.performance.trends import DatedRows, absence_shares, measure_trends
from fusionlens.reliability import ReliabilityEvaluation
from fusionlens.reliability.evaluation import evaluate
from fusionlens.report import Chapter, Finding, Table, Text
from fusionlens.report.wording import estimate, percent
from fusionlens.scoring.cautions import Fault, are_many
from fusionlens.scoring.changes import audited_flag_rate, share_with_interval
from fusionlens.scoring.scorer import Scorer
from fusionlens.scoring.shifts import batch_shifts, row_marks
from fusionlens.stats.estimates import area_under_roc, rate


@dataclass(frozen=True, eq=False)
class JudgedRows:
    """Patient data. The model, its thresholds and its curves are as they were stored.

    Attributes:
        folds: the rows as the audit's questions take them. Nothing is fitted on its validation rows.
        predicted, faults: as from `Scorer.predict`, so just what `score` would have given.
    """

    model: AuditedModel
    encoded: EncodedCohort
    folds: Folds
    predicted: pd.DataFrame
    faults: list[Fault]

    @classmethod
    def of(cls, scorer: Scorer, encoded: EncodedCohort, subgroups: tuple[str, ...]) -> Self:
        model = scorer.model
        sample = replace(
            encoded.sample(subgroups=subgroups), values=readable_values(model.fitted.inputs, encoded.table)
        )
        return cls(model, encoded, Folds.single(model.head, sample, sample), *scorer.predict(encoded))

    @cached_property
    def outcomes(self) -> Outcomes:
        logits = self.folds.logits()
        return Outcomes(
            y=self.folds.rows.labels,
            predictions=self.predicted["prediction"].to_numpy(),
            scores=logits,
            patients=self.folds.rows.patients,
            risks=expit(logits[:, 0].astype(np.float64)) if logits.shape[1] == 1 else None,
        )

    @cached_property
    def results(self) -> ReliabilityEvaluation:
        return evaluate(self.folds.rows, self.outcomes.scores, self.predicted, self.folds.groups, self.model.study.seed)

    def utility_chapters(self) -> Iterator[Chapter]:
        """The calibration of the model's own output and, with two classes, its net benefit."""
        rows, settings = self.outcomes, self.model.study.audit
        calibration = measure_calibration(rows.scores, rows.y, rows.patients, settings.prevalence)
        yield calibration_chapter(calibration, self.model.fitted.classes)
        if rows.risks is not None:
            benefit = measure_benefit(
                rows.scores,
                rows.y,
                rows.patients,
                predictions=rows.predictions,
                threshold=self.model.results.performance.threshold,
                prevalence=settings.prevalence,
                span=settings.benefit_range,
            )
            yield benefit_chapter(benefit)

    def fairness_chapters(self) -> Iterator[Chapter]:
        """Subgroups, shortcuts, and groups that nobody named."""
        subgroups = Subgroups()
        if self.folds.groups is not None:
            subgroups = judge_outcomes(self.outcomes, self.folds.groups).with_reliability(self.results.subgroups)
        yield from subgroup_chapters(subgroups, self.model.fitted.classes)
        traits, seed = pooled_traits(self.folds), self.model.study.seed
        yield shortcut_chapter(find_shortcuts(self.outcomes, traits, seed=seed))
        yield failing_group_chapter(search_failing_groups(self.outcomes, traits, seed=seed))

    def period_chapter(self) -> Chapter:
        """The measures and the inputs' drift by period, beside the audit."""
        table, rows = self.encoded.table, self.outcomes
        if DATE not in table:
            return Chapter("Change over time", [Text("Name a column of dates as `data.date` to see each month.")])
        missing = self.encoded.missing
        flagged = None if rows.risks is None else rows.predictions
        dated = DatedRows(
            table[DATE].to_numpy(), rows.y, rows.patients, rows.scores, np.asarray(missing.any(1)), rows.risks, flagged
        )
        marks, _ = row_marks(self.model, self.encoded)
        shares = [(*key, column.to_numpy()) for key, column in marks.items()]
        before = self.model.results.reliability.test
        audit = {"auroc": tuple(before.performance.loc["auroc"])}
        if flag_rate := audited_flag_rate(before):
            audit["flag_rate"] = share_with_interval(*flag_rate)
        trends = measure_trends(dated, shares or absence_shares(self.model.head.layout.names, missing), audit)
        return periods_chapter(trends, self._shifts_by_period(dated))

    def out_of_range_chapter(self) -> Chapter:
        """The rows to which `score` gives no risk. They count in every other chapter but that on the stated risks."""
        rows, refused = self.outcomes, self.predicted["out_of_range"].to_numpy()
        title = "Out of range"
        if not refused.any():
            return Chapter(title, [])
        cause = pd.Series([name for _, name in {fault[:2] for fault in self.faults}]).mode().get(0)
        text = f"Scoring would give no risk for {privacy.rows_text(refused, rows.patients)}"
        if cause:
            text += f", most often because of {cause}"
        text += ". Their predictions still count here."
        finding = Finding(title, text, warning="input" if are_many(refused) else None, about=cause, minor=True)
        if not privacy.may_count(refused, rows.patients):
            return Chapter(title, [], [finding])
        lines = [self._line(name, at) for name, at in (("Out of range", refused), ("All others", ~refused)) if at.any()]
        table = Table(pd.DataFrame(lines), "How the model does on those rows, and on the rest.")
        return Chapter(title, [table], [finding])

    def _line(self, name: str, at: np.ndarray) -> dict[str, object]:
        rows = self.outcomes
        patients = pd.factorize(rows.patients[at])[0]
        return {
            "Rows": name,
            "Number": int(at.sum()),
            "AUROC": estimate(*area_under_roc(rows.scores[at], rows.y[at], patients).triple),
            "Predictions that were right": percent(*rate((rows.predictions == rows.y)[at], patients).triple),
        }

    def _shifts_by_period(self, dated: DatedRows) -> pd.DataFrame | None:
        if dated.periods is None or not self.model.norms:
            return None
        parts = (
            self.encoded.take(np.flatnonzero(dated.periods.of_row == place)) for place in range(len(dated.periods))
        )
        shifts = [batch_shifts(self.model, part) for part in parts]
        return pd.concat([one["shift"] for one in shifts if one is not None], axis=1, ignore_index=True).round(2)
