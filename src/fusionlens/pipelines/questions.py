"""The audit's nodes, one for each of `QUESTIONS`."""

from collections.abc import Callable, Collection
from typing import Any

from kedro.pipeline import Node, Pipeline

from fusionlens.auditing.question import Question
from fusionlens.auditing.questions import QUESTIONS
from fusionlens.auditing.settings import QuestionSettings
from fusionlens.auditing.stored import head_and_samples
from fusionlens.head import Folds
from fusionlens.models import EncodedCohort, Model
from fusionlens.project.datasets.answers import question_named
from fusionlens.project.steps import GPU, step
from fusionlens.study import Study


def question_steps(names: Collection[str] | None = None) -> Pipeline:
    """The nodes that answer these questions, and the earlier ones that they take; all questions by default."""
    steps = Pipeline([_node(question) for question in QUESTIONS])
    return steps.to_outputs(*answer_datasets(names).values())


def answer_datasets(names: Collection[str] | None = None) -> dict[str, str]:
    """By question, the catalog's name for its answer: a node's inputs, for a function that takes `**answers`."""
    return {question.name: question.dataset for question in QUESTIONS if names is None or question.name in names}


def _node(question: Question[Any]) -> Node:
    return Node(
        func=_answering_step(question.name),
        inputs={"study": "study", "model": "model", "features": "fusion_features", **answer_datasets(question.takes)},
        outputs=question.dataset,
        name=question.node,
        tags=GPU if question.on_gpu else None,
    )


def _answering_step(name: str) -> Callable[..., Any]:
    @step(uses=question_named(name).uses)
    def answer_question(study: Study, model: Model, features: EncodedCohort, **earlier: Any) -> Any:
        folds = Folds.single(*head_and_samples(study, model, features))
        return question_named(name).ask(folds, QuestionSettings.of(study, model.inputs), earlier)

    return answer_question
