"""The nodes of the `attribution` pipeline."""

from fusionlens.attribution import ImportanceAssessment, assess_importance
from fusionlens.auditing.chapters.importance import importance_chapter
from fusionlens.auditing.stored import head_and_samples, model_report
from fusionlens.cohort import Cohort
from fusionlens.models import EncodedCohort, Model
from fusionlens.performance.discrimination import Performance
from fusionlens.project.steps import step
from fusionlens.report import Report
from fusionlens.study import Study


@step(uses=("audit", "seed"))
def measure_importance(study: Study, model: Model, features: EncodedCohort) -> ImportanceAssessment:
    head, validation, _ = head_and_samples(study, model, features)
    return assess_importance(
        head, validation, method=study.audit.importance, metric=study.audit.metric, seed=study.seed
    )


@step()
def report_attribution(
    study: Study, cohort: Cohort, model: Model, performance: Performance, importance: ImportanceAssessment
) -> Report:
    return model_report(study, cohort, model, performance, [importance_chapter(importance, cohort.truth)])
