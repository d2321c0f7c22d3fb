"""The nodes of the `missing_inputs` pipeline."""

from fusionlens.attribution import ImportanceAssessment
from fusionlens.auditing.chapters.importance import importance_chapter
from fusionlens.auditing.chapters.missing import missing_chapter
from fusionlens.auditing.stored import head_and_samples, model_report
from fusionlens.cohort import Cohort
from fusionlens.missing import MissingAssessment, assess_missing
from fusionlens.models import EncodedCohort, Model
from fusionlens.performance.discrimination import Performance
from fusionlens.project.steps import step
from fusionlens.report import Report
from fusionlens.study import Study


@step(uses=("audit", "seed"))
def remove_inputs(
    study: Study, model: Model, features: EncodedCohort, importance: ImportanceAssessment
) -> MissingAssessment:
    settings = study.audit.among(model.inputs)
    return assess_missing(
        *head_and_samples(study, model, features),
        importance.shares,
        metric=settings.metric,
        costs=settings.costs,
        patterns=settings.patterns,
        seed=study.seed,
    )


@step()
def report_missing_inputs(
    study: Study,
    cohort: Cohort,
    model: Model,
    performance: Performance,
    importance: ImportanceAssessment,
    missing: MissingAssessment,
) -> Report:
    chapters = [importance_chapter(importance, cohort.truth), missing_chapter(missing)]
    return model_report(study, cohort, model, performance, chapters)
