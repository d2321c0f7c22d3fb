"""`Question`: what one part of the audit needs, how it is answered, and how its answer is shown."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from fusionlens.auditing.baselines import Baselines
from fusionlens.auditing.settings import QuestionSettings
from fusionlens.errors import InputError
from fusionlens.head import FeaturePredictor, Folds, InputPredictor, Predictor
from fusionlens.head.layout import MAX_COLUMNS
from fusionlens.report import Chapter, Text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Inquiry:
    """All that a question is answered from.

    Attributes:
        folds: the model and any refits, with their rows. A finding is measured on the pooled `folds.rows`.
        earlier: the answers that the question `takes`, by name. One that was left out is not among them.
        baselines: simpler models on the same pooled rows.
    """

    folds: Folds
    settings: QuestionSettings
    earlier: Mapping[str, Any]
    baselines: Baselines

    @property
    def predictor(self) -> Predictor:
        """The model under audit."""
        return self.folds.predictor


@dataclass(frozen=True)
class Need:
    """Something that a question needs of the predictor or the rows.

    Attributes:
        what: ends the sentence "it needs ...".
        is_met: whether an inquiry has it.
    """

    what: str
    is_met: Callable[[Inquiry], bool]


WHOLE_INPUTS = Need(
    "a model that can be run with its inputs swapped or taken away",
    lambda inquiry: isinstance(inquiry.predictor, InputPredictor),
)
FUSION_FEATURES = Need(
    f"the model's fusion features, in at most {MAX_COLUMNS:,} columns",
    lambda inquiry: isinstance(inquiry.predictor, FeaturePredictor),
)
REFITS = Need("a model that is trained again in each of several folds", lambda inquiry: inquiry.folds.refitted)
BASELINES = Need(
    "another score to compare with (`against`), or the simpler models that are fitted where a study trains its own",
    lambda inquiry: bool(inquiry.baselines.models) or inquiry.folds.against is not None,
)


@dataclass(frozen=True)
class LeftOut:
    """Stands in for the answer to a question whose needs were not met."""

    unmet_needs: tuple[str, ...]

    def __str__(self) -> str:
        return f"it needs {' and '.join(self.unmet_needs)}"


@dataclass(frozen=True)
class ChapterContext:
    """What a chapter may know besides its answer.

    Attributes:
        classes: the classes' names, the negative one first.
        truth: each input's true share of importance, where the data are simulated.
        papers: whether the appendix is to hold the published papers' comparisons.
        answers: all that the report has, by question, for a chapter that sets another's figure beside its own.
    """

    classes: tuple[str, ...]
    truth: dict[str, float] | None = None
    papers: bool = False
    answers: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Question(Generic[Answer]):
    """One part of the audit. Once it is in `QUESTIONS`, `fl.audit`, the Kedro nodes and the report all have it.

    Attributes:
        name: the key of its answer, as in `results.importance`.
        title: the heading under which the report says that it was left out.
        answer_type: the dataclass of its answer. Answers are shared, so they hold aggregates only.
        answer: works out the answer.
        chapters: the answer's part of the report, with its findings and summary.
        preview: the answer's figure in Kedro-Viz.
        needs: unless all are met, the question is left out.
        takes: the names of the earlier questions whose answers it reads.
        uses: the study's settings that the answer depends on.
        options: the fields of `QuestionSettings` that only this question obeys. Setting one is refused if the
            question is left out.
        dataset: the name of the answer in the catalog; `name` by default.
        node: the name of its node; "answer_<name>" by default.
        on_gpu: whether its node goes to a worker with a GPU.
    """

    name: str
    title: str
    answer_type: type[Answer]
    answer: Callable[[Inquiry], Answer]
    chapters: Callable[[Answer, ChapterContext], list[Chapter]]
    preview: Callable[[Answer], Figure] | None = None
    needs: tuple[Need, ...] = ()
    takes: tuple[str, ...] = ()
    uses: tuple[str, ...] = ("audit", "subgroups", "seed")
    options: tuple[str, ...] = ()
    dataset: str = ""
    node: str = ""
    on_gpu: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "dataset", self.dataset or self.name)
        object.__setattr__(self, "node", self.node or f"answer_{self.name}")

    @property
    def stored_type(self) -> Any:
        """The type of what `ask` returns, for `records.load`."""
        return self.answer_type | LeftOut

    def ask(
        self,
        folds: Folds,
        settings: QuestionSettings,
        earlier: Mapping[str, Any],
        baselines: Baselines | None = None,
    ) -> Answer | LeftOut:
        """Answer the question, if its needs are met.

        Args:
            earlier: answers by question name, among them all that this question `takes`.

        Returns:
            The answer, or `LeftOut` with the needs that were not met.

        Raises:
            InputError: if the question is left out although one of its `options` was set.
        """
        taken = {name: earlier[name] for name in self.takes if not isinstance(earlier[name], LeftOut)}
        inquiry = Inquiry(folds, settings, taken, baselines or Baselines())
        unmet_needs = tuple(need.what for need in self.needs if not need.is_met(inquiry))
        if not unmet_needs:
            return self.answer(inquiry)
        left_out = LeftOut(unmet_needs)
        for option in self.options:
            if getattr(settings, option) != getattr(QuestionSettings(), option):
                raise InputError(f"`{option}` cannot be obeyed. The question {self.name!r} is left out, as {left_out}.")
        return left_out

    def chapters_for(self, answer: Answer | LeftOut, context: ChapterContext) -> list[Chapter]:
        """The report's chapters on what `ask` returned: one line, if the question was left out."""
        if isinstance(answer, LeftOut):
            return [Chapter(self.title, [Text(f"This question was left out, as {answer}.")])]
        return self.chapters(answer, context)
