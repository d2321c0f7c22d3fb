"""The answers to the audit's questions in the catalog, each with its figure in Kedro-Viz."""

import textwrap
from base64 import b64encode
from pathlib import Path
from typing import TYPE_CHECKING, Any, NewType

from kedro.io import Version

from fusionlens.by_outcome import first_of
from fusionlens.errors import InputError
from fusionlens.project.datasets.step import StepDataset, why_no_preview

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fusionlens.auditing.question import Question

ImagePreview = NewType("ImagePreview", str)  # Kedro-Viz tells the kind of a preview by the name of its type


def answer_entries(template: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """A catalog entry for each question, from one whose `path` has the placeholder `{answer}`."""
    from fusionlens.auditing.questions import QUESTIONS

    entries = {}
    for question in QUESTIONS:
        path = template["path"].replace("{answer}", question.dataset)
        entries[question.dataset] = template | {"question": question.name, "path": path}
    return entries


def question_named(name: str) -> "Question[Any]":
    from fusionlens.auditing.questions import QUESTIONS

    return {question.name: question for question in QUESTIONS}[name]


class AnswerDataset(StepDataset):
    """The answer to the `question` of that name."""

    def __init__(
        self, *, question: str, path: str, version: Version | None = None, metadata: dict[str, Any] | None = None
    ) -> None:
        super().__init__(path=path, version=version, metadata=metadata)
        self.question = question

    @property
    def stored_type(self) -> Any:
        return question_named(self.question).stored_type

    def preview(self) -> ImagePreview:
        from fusionlens.plotting import png

        try:
            figure = self._figure(self.folder)
        except InputError as error:
            figure = _notice(why_no_preview(error))
        return ImagePreview(b64encode(png(figure)).decode())

    def _figure(self, folder: Path) -> "Figure":
        from fusionlens.auditing.question import LeftOut

        answer = first_of(self.read(folder))
        draw = question_named(self.question).preview
        if isinstance(answer, LeftOut):
            return _notice(f"This question was left out, as {answer}.")
        return draw(answer) if draw else _notice("This question has no figure. Its answer is in the report.")


def _notice(text: str) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 2))
    figure.text(0.02, 0.5, textwrap.fill(text, 70), verticalalignment="center", parse_math=False)
    return figure
