"""How the `missing_inputs` pipeline is wired."""

from kedro.pipeline import Node, Pipeline

from fusionlens.pipelines.attribution.pipeline import importance_steps
from fusionlens.pipelines.missing_inputs.nodes import remove_inputs, report_missing_inputs


def missing_input_steps() -> Pipeline:
    return importance_steps() + Pipeline(
        [
            Node(
                func=remove_inputs,
                inputs=["study", "model", "fusion_features", "importance"],
                outputs="missing_input_losses",
                name="remove_inputs",
            ),
        ]
    )


def create_pipeline() -> Pipeline:
    return missing_input_steps() + Pipeline(
        [
            Node(
                func=report_missing_inputs,
                inputs=["study", "cohort", "model", "performance", "importance", "missing_input_losses"],
                outputs="missing_inputs_report",
                name="report_missing_inputs",
            ),
        ]
    )
