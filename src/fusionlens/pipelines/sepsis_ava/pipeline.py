"""How the `sepsis_ava` pipeline is wired."""

from kedro.pipeline import Node, Pipeline

from fusionlens.pipelines.ingest.pipeline import cohort_steps
from fusionlens.pipelines.sepsis_ava.nodes import (
    compare_explanations,
    follow_growth,
    report_ava,
    tell_stories,
    train_six_networks,
)
from fusionlens.project.steps import SPREAD


def create_pipeline() -> Pipeline:
    return cohort_steps() + Pipeline(
        [
            Node(
                func=train_six_networks,
                inputs=["study", "cohort"],
                outputs="ava_networks",
                name="train_six_networks",
                tags=SPREAD,
            ),
            Node(
                func=compare_explanations,
                inputs=["cohort", "ava_networks"],
                outputs="ava_comparison",
                name="compare_explanations",
                tags=SPREAD,
            ),
            Node(
                func=follow_growth,
                inputs=["cohort", "ava_networks"],
                outputs="ava_growth",
                name="follow_growth",
            ),
            Node(
                func=report_ava,
                inputs=["study", "cohort", "ava_networks", "ava_comparison", "ava_growth"],
                outputs="sepsis_ava_report",
                name="report_ava",
            ),
            Node(
                func=tell_stories,
                inputs=["cohort", "ava_networks"],
                outputs="sepsis_ava_patients",
                name="tell_stories",
            ),
        ]
    )
