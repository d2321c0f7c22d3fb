"""How the `validate_importance` pipeline is wired."""

from kedro.pipeline import Node, Pipeline

from fusionlens.pipelines.validate_importance.nodes import report_validation, solve_known_problems
from fusionlens.project.steps import SPREAD


def create_pipeline() -> Pipeline:
    return Pipeline(
        [
            Node(
                func=solve_known_problems,
                inputs="study",
                outputs="known_problems",
                name="solve_known_problems",
                tags=SPREAD,
            ),
            Node(
                func=report_validation,
                inputs=["study", "known_problems"],
                outputs="validate_importance_report",
                name="report_validation",
            ),
        ]
    )
