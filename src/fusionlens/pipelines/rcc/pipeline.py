"""How the `rcc` pipeline is wired."""

from kedro.pipeline import Node, Pipeline

from fusionlens.pipelines.missing_inputs.pipeline import missing_input_steps
from fusionlens.pipelines.rcc.nodes import fit_reliability_curves, gather_audit, report_audit, show_examples


def audit_steps() -> Pipeline:
    """Everything up to the dataset `audited_model`."""
    return missing_input_steps() + Pipeline(
        [
            Node(
                func=fit_reliability_curves,
                inputs=["study", "model", "fusion_features", "importance"],
                outputs="reliability",
                name="fit_reliability_curves",
            ),
            Node(
                func=gather_audit,
                inputs=[
                    "study",
                    "cohort",
                    "model",
                    "fusion_features",
                    "performance",
                    "importance",
                    "missing_input_losses",
                    "reliability",
                ],
                outputs="audited_model",
                name="gather_audit",
            ),
        ]
    )


def create_pipeline() -> Pipeline:
    return audit_steps() + Pipeline(
        [
            Node(
                func=report_audit,
                inputs=["cohort", "audited_model"],
                outputs="rcc_report",
                name="report_audit",
            ),
            Node(
                func=show_examples,
                inputs=["cohort", "fusion_features", "audited_model"],
                outputs="rcc_patients",
                name="show_examples",
            ),
        ]
    )
