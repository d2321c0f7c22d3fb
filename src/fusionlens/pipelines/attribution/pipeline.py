"""How the `attribution` pipeline is wired."""

from kedro.pipeline import Node, Pipeline

from fusionlens.pipelines.attribution.nodes import report_attribution
from fusionlens.pipelines.questions import answer_datasets, question_steps
from fusionlens.pipelines.training.pipeline import model_steps


def create_pipeline() -> Pipeline:
    questions = ["performance", "importance"]
    report = Node(
        func=report_attribution,
        inputs={"study": "study", "cohort": "cohort", "model": "model", **answer_datasets(questions)},
        outputs="attribution_report",
        name="report_attribution",
    )
    return model_steps() + question_steps(questions) + Pipeline([report])
