"""Explain sepsis predictions by the past patients who influenced them most."""

from kedro.pipeline import Node, Pipeline

from fusionlens.cohort import Cohort
from fusionlens.pipelines.ingestion import cohort_steps
from fusionlens.pipelines.steps import SPREAD, step
from fusionlens.report import Report
from fusionlens.study import Study
from fusionlens.workflows import ava


@step(uses=("network", "training", "seed", "pipelines"))
def train_six_networks(study: Study, cohort: Cohort) -> ava.Candidates:
    return ava.train_candidates(cohort, study)


@step()
def compare_explanations(cohort: Cohort, candidates: ava.Candidates) -> ava.Comparison:
    return ava.compare_explanations(cohort, candidates)


@step()
def follow_growth(cohort: Cohort, candidates: ava.Candidates) -> ava.Growth:
    return ava.follow_growth(cohort, candidates)


@step(uses=("name", "title"))
def report_ava(
    study: Study, cohort: Cohort, candidates: ava.Candidates, comparison: ava.Comparison, growth: ava.Growth
) -> Report:
    return ava.ava_report(study, cohort, candidates, comparison, growth)


@step()
def tell_stories(cohort: Cohort, candidates: ava.Candidates) -> dict[str, Report]:
    return {"patient_stories.html": ava.stories_page(ava.example_stories(cohort, candidates))}


def create_pipeline() -> Pipeline:
    trained, results = ["cohort", "ava_networks"], ["ava_comparison", "ava_growth"]
    return cohort_steps() + Pipeline(
        [
            Node(train_six_networks, ["study", "cohort"], "ava_networks", name="train_six_networks", tags=SPREAD),
            Node(compare_explanations, trained, "ava_comparison", name="compare_explanations", tags=SPREAD),
            Node(follow_growth, trained, "ava_growth", name="follow_growth"),
            Node(report_ava, ["study", *trained, *results], "sepsis_ava_report", name="report_ava"),
            Node(tell_stories, trained, "sepsis_ava_patients", name="tell_stories"),
        ]
    )
