"""The whole audit of a head, from Python."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusionlens.attribution import ImportanceAssessment, assess_importance
from fusionlens.attribution.shares import check_method
from fusionlens.auditing.chapters.importance import importance_chapter
from fusionlens.auditing.chapters.missing import missing_chapter
from fusionlens.auditing.chapters.performance import performance_chapter
from fusionlens.auditing.chapters.reliability import reliability_chapters
from fusionlens.errors import InputError
from fusionlens.head import FusionHead, Sample
from fusionlens.head.rows import as_array
from fusionlens.missing import MissingAssessment, assess_missing
from fusionlens.performance.discrimination import Performance, measure_performance
from fusionlens.reliability import ReliabilityAssessment, assess_reliability
from fusionlens.reliability.scores import check_score
from fusionlens.report import Chapter, Report
from fusionlens.stats.metrics import check_metric


@dataclass(frozen=True)
class Assessments:
    """An audit's results: aggregates only."""

    performance: Performance
    importance: ImportanceAssessment
    missing: MissingAssessment
    reliability: ReliabilityAssessment

    def questions(self, classes: tuple[str, ...], truth: dict[str, float] | None = None) -> list[Chapter]:
        """The chapters that follow the one on performance."""
        return [
            importance_chapter(self.importance, truth),
            missing_chapter(self.missing),
            *reliability_chapters(self.reliability, classes),
        ]


@dataclass(frozen=True, kw_only=True)
class AuditReport(Report):
    """The report, with the results behind it."""

    results: Assessments


def audit(
    head: FusionHead,
    validation: Any,
    test: Any,
    *,
    title: str = "Model audit",
    classes: Sequence[str] | None = None,
    method: str | None = None,
    score: str | None = None,
    compare: Iterable[str] | None = None,
    metric: str = "auroc",
    costs: Mapping[str, float] | None = None,
    patterns: Iterable[Iterable[str]] = (),
    seed: int = 0,
) -> AuditReport:
    """Measure performance, importance, missing inputs and reliability. `.save("report.html")` writes the report.

    Args:
        validation: held-out rows, on which thresholds and curves are fitted: a `Sample`, a tuple `(z, y)` or
            `(z, y, patients)`, or a dictionary of a `Sample`'s fields.
        test: other patients, in the same form, who only ever judge.
        classes: the classes' names, the negative one first.
        method, score: the importance method and the reliability score, if not the defaults.
        compare: the reliability scores that the report compares; all by default.
        costs: what each input costs, to find the cheapest sets that keep performance.
        patterns: patterns of absence to measure, where there are too many inputs to try them all.
    """
    validation, test = _sample(validation, "validation"), _sample(test, "test")
    names = tuple(classes or (("negative", "positive") if head.classes == 2 else map(str, range(head.classes))))
    if len(names) != head.classes:
        raise InputError(f"`classes` has {len(names)} names, but the head has {head.classes} classes.")
    if validation.patients is not None and test.patients is not None:
        both = set(np.ravel(as_array(validation.patients))) & set(np.ravel(as_array(test.patients)))
        if both:
            raise InputError(f"{len(both)} patients are in both `validation` and `test`. Split by patient.")
    patterns = list(patterns)
    performance = measure_performance(head, validation, test, seed=seed)
    importance = assess_importance(head, validation, method=method, metric=metric, seed=seed)
    results = Assessments(
        performance,
        importance,
        assess_missing(
            head, validation, test, importance.shares, metric=metric, costs=costs, patterns=patterns, seed=seed
        ),
        assess_reliability(
            head, validation, test, importance.shares, score=score, compare=compare, patterns=patterns, seed=seed
        ),
    )
    rows, patients = performance.rows + performance.held_out[0], performance.patients + performance.held_out[1]
    counts = Chapter("Cohort", [], summary={"cohort": {"rows": rows, "patients": patients}})
    chapters = [performance_chapter(performance, names), *results.questions(names), counts]
    return AuditReport(title, chapters, f"{rows:,} held-out and test rows of {patients:,} patients.", results=results)


def check_settings(method: str | None, metric: str, scores: Iterable[str | None]) -> None:
    """Refuse a misspelt name before the training, not after it."""
    check_metric(metric)
    for score in scores:
        check_score(score)
    check_method(method)


def _sample(rows: Any, name: str) -> Sample:
    if isinstance(rows, Sample):
        return rows
    if isinstance(rows, Mapping):
        return Sample(**rows)
    if isinstance(rows, tuple | list) and 2 <= len(rows) <= 5:
        return Sample(*rows)
    raise InputError(f"`{name}` must be a `Sample`, or a tuple of features and labels: (z, y) or (z, y, patients).")
