"""How the `rcc` pipeline is wired."""

from kedro.pipeline import Node, Pipeline

from fusionlens.pipelines.questions import answer_datasets, question_steps
from fusionlens.pipelines.rcc.nodes import average_heat_maps, gather_audit, report_audit, show_examples
from fusionlens.pipelines.training.pipeline import baseline_steps, model_steps
from fusionlens.project.steps import GPU


def audit_steps() -> Pipeline:
    """Everything up to the dataset `audited_model`."""
    gather = Node(
        func=gather_audit,
        inputs={
            "study": "study",
            "cohort": "cohort",
            "model": "model",
            "features": "fusion_features",
            **answer_datasets(),
        },
        outputs="audited_model",
        name="gather_audit",
    )
    return model_steps() + baseline_steps() + question_steps() + Pipeline([gather])


def create_pipeline() -> Pipeline:
    return audit_steps() + Pipeline(
        [
            Node(
                func=average_heat_maps,
                inputs=["study", "cohort", "model", "fusion_features"],
                outputs="mean_heat_maps",
                name="average_heat_maps",
                tags=GPU,
            ),
            Node(
                func=report_audit,
                inputs=["cohort", "audited_model", "mean_heat_maps"],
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
