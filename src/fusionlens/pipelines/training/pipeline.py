"""How the `training` pipeline is wired."""

from kedro.pipeline import Node, Pipeline

from fusionlens.pipelines.ingest.pipeline import cohort_steps
from fusionlens.pipelines.questions import answer_datasets, question_steps
from fusionlens.pipelines.training.nodes import (
    encode_rows,
    report_training,
    run_frozen_encoders,
    train_model,
)
from fusionlens.project.steps import GPU


def model_steps() -> Pipeline:
    """Everything up to the dataset `fusion_features`."""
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
        ]
    )


def create_pipeline() -> Pipeline:
    questions = ["performance"]
    report = Node(
        func=report_training,
        inputs={
            "study": "study",
            "cohort": "cohort",
            "model": "model",
            "features": "fusion_features",
            **answer_datasets(questions),
        },
        outputs="training_report",
        name="report_training",
    )
    return model_steps() + question_steps(questions) + Pipeline([report])
