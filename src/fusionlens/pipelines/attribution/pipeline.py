"""How the `attribution` pipeline is wired."""

from kedro.pipeline import Node, Pipeline

from fusionlens.pipelines.attribution.nodes import measure_importance, report_attribution
from fusionlens.pipelines.training.pipeline import training_steps
from fusionlens.project.steps import GPU


def importance_steps() -> Pipeline:
    return training_steps() + Pipeline(
        [
            Node(
                func=measure_importance,
                inputs=["study", "model", "fusion_features"],
                outputs="importance",
                name="measure_importance",
                tags=GPU,
            ),
        ]
    )


def create_pipeline() -> Pipeline:
    return importance_steps() + Pipeline(
        [
            Node(
                func=report_attribution,
                inputs=["study", "cohort", "model", "performance", "importance"],
                outputs="attribution_report",
                name="report_attribution",
            ),
        ]
    )
