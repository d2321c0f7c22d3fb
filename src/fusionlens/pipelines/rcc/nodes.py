"""The nodes of the `rcc` pipeline."""

from fusionlens.attribution import ImportanceAssessment
from fusionlens.auditing.audit import Assessments
from fusionlens.auditing.stored import StoredAudit, audit_report, head_and_samples
from fusionlens.cohort import Cohort
from fusionlens.missing import MissingAssessment
from fusionlens.models import EncodedCohort, Model
from fusionlens.performance.discrimination import Performance
from fusionlens.project.steps import step
from fusionlens.reliability import ReliabilityAssessment, assess_reliability
from fusionlens.report import Report
from fusionlens.scoring.examples import examples
from fusionlens.study import Study


@step(uses=("audit", "subgroups", "seed"))
def fit_reliability_curves(
    study: Study, model: Model, features: EncodedCohort, importance: ImportanceAssessment
) -> ReliabilityAssessment:
    samples, audit = head_and_samples(study, model, features), study.audit.among(model.inputs)
    return assess_reliability(
        *samples,
        importance.shares,
        score=audit.reliability,
        compare=audit.compare,
        patterns=audit.patterns,
        seed=study.seed,
    )


@step()
def gather_audit(
    study: Study,
    cohort: Cohort,
    model: Model,
    features: EncodedCohort,
    performance: Performance,
    importance: ImportanceAssessment,
    missing: MissingAssessment,
    reliability: ReliabilityAssessment,
) -> StoredAudit:
    return StoredAudit.of(study, cohort, model, features, Assessments(performance, importance, missing, reliability))


@step()
def report_audit(cohort: Cohort, audited: StoredAudit) -> Report:
    return audit_report(cohort, audited.model)


@step()
def show_examples(cohort: Cohort, features: EncodedCohort, audited: StoredAudit) -> dict[str, Report]:
    return {"examples.html": examples(audited, cohort, features)}
