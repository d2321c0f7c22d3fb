"""How the `evaluate` pipeline is wired."""

from kedro.pipeline import Node, Pipeline

from fusionlens.pipelines.evaluate.nodes import evaluate_model
from fusionlens.project.steps import GPU


def create_pipeline() -> Pipeline:
    return Pipeline(
        [
            Node(
                func=evaluate_model,
                inputs=["model_in_use", "params:new", "overrides"],
                outputs="evaluate_report",
                name="evaluate_model",
                tags=GPU,
            ),
        ]
    )
