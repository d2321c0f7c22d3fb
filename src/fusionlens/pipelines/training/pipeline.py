"""How the `training` pipeline is wired."""

from kedro.pipeline import Node, Pipeline

from fusionlens.pipelines.ingest.pipeline import cohort_steps
from fusionlens.pipelines.questions import FOLD_INPUTS, answer_datasets, question_steps
from fusionlens.pipelines.training.nodes import (
    choose_folds,
    encode_rows,
    fit_simpler_models,
    refit_folds,
    report_training,
    run_frozen_encoders,
    train_model,
)
from fusionlens.project.steps import GPU, SPREAD


def model_steps() -> Pipeline:
    """Everything that the questions take: `fusion_features`, `fold_plan` and `refits`."""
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
            # The folds wait for the stored model, so that no two trainings share one process's random state.
            Node(
                func=choose_folds,
                inputs=["study", "source_rows", "cohort", "model"],
                outputs="fold_plan",
                name="choose_folds",
            ),
            Node(
                func=refit_folds,
                inputs=["study", "cohort", "frozen_features", "fold_plan"],
                outputs="refits",
                name="refit_folds",
                tags=[GPU, SPREAD],
            ),
        ]
    )


def baseline_steps() -> Pipeline:
    """From the steps of the model to the dataset `baseline_outputs`."""
    fit = Node(
        func=fit_simpler_models,
        inputs=["study", "cohort", "frozen_features", "fold_plan", "refits"],
        outputs="baseline_outputs",
        name="fit_simpler_models",
        tags=SPREAD,
    )
    return Pipeline([fit])


def create_pipeline() -> Pipeline:
    questions = ["performance"]
    report = Node(
        func=report_training,
        inputs={"cohort": "cohort", **FOLD_INPUTS, **answer_datasets(questions)},
        outputs="training_report",
        name="report_training",
    )
    return model_steps() + question_steps(questions) + Pipeline([report])
