"""The nodes of the `sepsis_ava` pipeline."""

from fusionlens.cohort import Cohort
from fusionlens.project.steps import step
from fusionlens.report import Report
from fusionlens.study import Study
from fusionlens.workflows import ava


@step(uses=("network", "training", "seed", "pipelines"))
def train_six_networks(study: Study, cohort: Cohort) -> ava.Candidates:
    return ava.train_candidates(cohort, study)


@step()
def compare_explanations(cohort: Cohort, candidates: ava.Candidates) -> ava.ExplanationComparison:
    return ava.compare_explanations(cohort, candidates)


@step()
def follow_growth(cohort: Cohort, candidates: ava.Candidates) -> ava.Growth:
    return ava.follow_growth(cohort, candidates)


@step(uses=("name", "title"))
def report_ava(
    study: Study, cohort: Cohort, candidates: ava.Candidates, comparison: ava.ExplanationComparison, growth: ava.Growth
) -> Report:
    return ava.ava_report(study, cohort, candidates, comparison, growth)


@step()
def tell_stories(cohort: Cohort, candidates: ava.Candidates) -> dict[str, Report]:
    return {"patient_stories.html": ava.stories_page(ava.example_stories(cohort, candidates))}
