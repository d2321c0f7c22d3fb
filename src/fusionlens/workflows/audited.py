"""A study's audited model, as it is stored, and its report."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fusionlens.cohort import Cohort
from fusionlens.head import FusionHead, Moments, Sample
from fusionlens.models import Features, Model
from fusionlens.reliability.performance import Performance
from fusionlens.report import Chapter, Report
from fusionlens.report.cohort import cohort_chapter, cohort_report
from fusionlens.report.performance import performance_chapter
from fusionlens.report.training import training_chapter
from fusionlens.storage import records
from fusionlens.study import Study
from fusionlens.workflows.auditing import Assessments


@dataclass(frozen=True)
class AuditedModel:
    """All that scoring needs, and no patient rows or ids."""

    study: Study
    fitted: Model
    moments: Moments
    results: Assessments
    simulated: bool  # whether it was trained on simulated data

    @cached_property
    def head(self) -> FusionHead:
        return self.fitted.head(self.moments)


@dataclass(frozen=True)
class Audited:
    """Two folders: `model/`, which may be shared, and `reference/`, the cohort's rows, which may not."""

    model: AuditedModel = field(metadata=records.APART)
    reference: Features | None = field(default=None, metadata=records.APART)

    @classmethod
    def of(cls, study: Study, cohort: Cohort, fitted: Model, features: Features, results: Assessments) -> "Audited":
        moments = fitted.head(features.sample("train").z).moments
        return cls(AuditedModel(study, fitted, moments, results, cohort.simulated), features)

    @classmethod
    def load(cls, folder: str | Path) -> "Audited":
        return records.load(cls, Path(folder))


def head_and_samples(study: Study, model: Model, features: Features) -> tuple[FusionHead, Sample, Sample]:
    """The head, the held-out rows and the test rows."""
    head = model.head(features.sample("train").z)
    return head, features.sample("validation", study.subgroups), features.sample("test", study.subgroups)


def model_report(
    study: Study, cohort: Cohort, model: Model, performance: Performance, chapters: list[Chapter]
) -> Report:
    """`chapters`, between the model's performance and the account of its cohort and training."""
    around = [performance_chapter(performance, cohort.classes), *chapters, cohort_chapter(cohort)]
    return cohort_report(study, cohort, [*around, training_chapter(model.history)])


def audit_report(cohort: Cohort, audited: AuditedModel) -> Report:
    questions = audited.results.questions(cohort.classes, cohort.truth)
    return model_report(audited.study, cohort, audited.fitted, audited.results.performance, questions)
