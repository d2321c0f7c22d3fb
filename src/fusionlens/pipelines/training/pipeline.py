"""How the `training` pipeline is wired."""

from kedro.pipeline import Node, Pipeline

from fusionlens.pipelines.ingest.pipeline import cohort_steps
from fusionlens.pipelines.training.nodes import (
    encode_rows,
    judge_model,
    report_training,
    run_frozen_encoders,
    train_model,
)
from fusionlens.project.steps import GPU


def training_steps() -> Pipeline:
    """Everything up to the model's performance."""
    return cohort_steps() + Pipeline(
        [
            Node(
                func=run_frozen_encoders,
                inputs=["study", "cohort"],
                outputs="frozen_features",
                name="run_frozen_encoders",
                tags=GPU,
            ),
            Node(
                func=train_model,
                inputs=["study", "cohort", "frozen_features"],
                outputs="model",
                name="train_model",
                tags=GPU,
            ),
            Node(
                func=encode_rows,
                inputs=["model", "cohort", "frozen_features"],
                outputs="fusion_features",
                name="encode_rows",
                tags=GPU,
            ),
            Node(
                func=judge_model,
                inputs=["study", "model", "fusion_features"],
                outputs="performance",
                name="judge_model",
            ),
        ]
    )


def create_pipeline() -> Pipeline:
    return training_steps() + Pipeline(
        [
            Node(
                func=report_training,
                inputs=["study", "cohort", "model", "fusion_features", "performance"],
                outputs="training_report",
                name="report_training",
            ),
        ]
    )
