"""How do the risks spread in each outcome, and how precise are the flags?"""

from typing import TYPE_CHECKING

import numpy as np

from fusionlens import privacy
from fusionlens.auditing.question import Inquiry, Question
from fusionlens.performance.separation import Separation, measure_separation
from fusionlens.report.blocks import Block, Chapter, Finding, Picture, Text
from fusionlens.report.wording import estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TITLE = "Spread of risks, and precision"


def separation_chapter(answer: Separation, classes: tuple[str, ...]) -> Chapter:
    """The histogram of risks in each outcome, and the precision-recall curve. `classes` are the classes' names."""
    blocks: list[Block] = []
    if answer.spread:
        caption = "The model's own output in each outcome. The less they overlap, the better."
        if len(classes) > 2:
            caption = "The model's own output for each row's true class. The further right, the better."
        caption += f" A bar of {privacy.FEW} patients is merged with the next, and the last holds all above it."
        blocks.append(Picture.of(spread_figure(answer, classes), caption))
    if len(answer.spread) < len(classes):
        blocks.append(Text(f"The spread is not shown for an outcome that {privacy.FEW} patients have."))
    if len(answer.curve) > 1:
        caption = "Precision against recall, with its 95% band. The dotted line is chance."
        blocks.append(Picture.of(_precision_figure(answer), caption))

    digits = 2 if answer.average_precision[0] >= 0.1 else 3
    text = f"Average precision is {estimate(*answer.average_precision, digits)}"
    if len(classes) > 2:
        text += " over the classes"
    if answer.stated_prevalence is not None:
        text += " at the stated prevalence"
    if len(answer.spread) == len(classes):
        text += f", where chance is {answer.chance:.2g}"
    names = ("average_precision", "average_precision_low", "average_precision_high")
    summary = {"model": dict(zip(names, answer.average_precision, strict=True))}
    return Chapter(TITLE, blocks, [Finding("Precision", f"{text}.", minor=True)], summary)


def spread_figure(answer: Separation, classes: tuple[str, ...] = ()) -> "Figure":
    """A histogram of the model's output for each outcome, all with the same area."""
    from matplotlib.ticker import PercentFormatter

    from fusionlens.plotting import figure

    with figure(size=(4.4, 3.8)) as (fig, ax):
        for k, bins in answer.spread.items():
            edges = np.append(bins["start"], bins["end"].iloc[-1])
            density = bins["share"] / np.diff(edges)
            outline = ax.stairs(density, edges, label=classes[k] if classes else str(k), linewidth=1.5)
            ax.stairs(density, edges, fill=True, color=outline.get_edgecolor(), alpha=0.15)
        ax.set(xlabel="The model's own output", ylabel="Rows of that outcome (density)", yticks=[], xmargin=0)
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        if answer.spread:
            ax.legend()
    return fig


def _precision_figure(answer: Separation) -> "Figure":
    from fusionlens.plotting import BLUE, GREY, figure

    curve = answer.curve
    with figure(size=(4.4, 3.8)) as (fig, ax):
        ax.plot(curve["recall"], curve["precision"], color=BLUE)
        ax.fill_between(curve["recall"], curve["low"], curve["high"], color=BLUE, alpha=0.2, lw=0)
        ax.axhline(answer.chance, linestyle=":", color=GREY)
        ax.set(xlabel="Cases found (recall)", ylabel="Flags that are right (precision)", xlim=(0, 1), ylim=(0, 1.01))
    return fig


def _answer(inquiry: Inquiry) -> Separation:
    folds = inquiry.folds
    rows = folds.rows
    logits = folds.logits()
    return measure_separation(logits, rows.labels, rows.patients, inquiry.settings.prevalence, folds.comparable(logits))


QUESTION = Question(
    name="separation",
    title=TITLE,
    answer_type=Separation,
    answer=_answer,
    chapters=lambda answer, context: [separation_chapter(answer, context.classes)],
    preview=spread_figure,
    uses=("audit.prevalence",),
    dataset="risk_spread",
    node="measure_risk_spread",
)
