"""How the `missing_inputs` pipeline is wired."""

from kedro.pipeline import Node, Pipeline

from fusionlens.pipelines.missing_inputs.nodes import report_missing_inputs
from fusionlens.pipelines.questions import answer_datasets, question_steps
from fusionlens.pipelines.training.pipeline import model_steps


def create_pipeline() -> Pipeline:
    questions = ["performance", "importance", "missing"]
    report = Node(
        func=report_missing_inputs,
        inputs={"study": "study", "cohort": "cohort", "model": "model", **answer_datasets(questions)},
        outputs="missing_inputs_report",
        name="report_missing_inputs",
    )
    return model_steps() + question_steps(questions) + Pipeline([report])
