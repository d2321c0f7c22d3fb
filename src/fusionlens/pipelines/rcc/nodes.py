"""The nodes of the `rcc` pipeline."""

from typing import Any

from fusionlens.auditing.answers import Answers
from fusionlens.auditing.heat_map_chapter import heat_map_chapters
from fusionlens.auditing.stored import StoredAudit, audit_report
from fusionlens.cohort import Cohort
from fusionlens.heat_maps.cohort_means import cohort_means
from fusionlens.heat_maps.means import CohortMeans
from fusionlens.models import EncodedCohort, Model
from fusionlens.project.steps import step
from fusionlens.report import Report
from fusionlens.scoring.examples import examples
from fusionlens.study import Study


@step()
def gather_audit(study: Study, cohort: Cohort, model: Model, features: EncodedCohort, **answers: Any) -> StoredAudit:
    return StoredAudit.of(study, cohort, model, features, Answers(answers))


@step(uses=("seed",), costly=True)
def average_heat_maps(study: Study, cohort: Cohort, model: Model, features: EncodedCohort) -> CohortMeans:
    return cohort_means(model, cohort, features, study.seed)


@step()
def report_audit(cohort: Cohort, audited: StoredAudit, heat_maps: CohortMeans) -> Report:
    return audit_report(cohort, audited.model, audited.model_id, heat_map_chapters(heat_maps, cohort.classes))


@step()
def show_examples(cohort: Cohort, features: EncodedCohort, audited: StoredAudit) -> dict[str, Report]:
    if audited.model.study.predictions:  # a card explains a prediction by its inputs
        return {}
    return {"examples.html": examples(audited, cohort, features)}
