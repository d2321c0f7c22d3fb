"""How well does the model tell the classes apart on test rows?"""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.auditing.formats import metric_text
from fusionlens.auditing.question import Inquiry, Question
from fusionlens.performance.discrimination import Performance, measure_performance
from fusionlens.report.blocks import Block, Chapter, Finding, Picture, Table
from fusionlens.report.wording import estimate, listed, percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEW_PATIENTS = 20  # of the rarest class among the test rows; with fewer, an AUROC is known to no better than 0.1
_NAMES = {
    "auroc": "AUROC (0.5 is chance, 1 is perfect)",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive calls that are right",
    "npv": "Negative calls that are right",
    "accuracy": "Accuracy",
    "majority": "Accuracy of always calling the commonest class",
}


def performance_chapter(performance: Performance, classes: tuple[str, ...]) -> Chapter:
    """The ROC curve, the confusion matrix and the metrics. `classes` are the classes' names."""
    metrics = {name: performance.metrics[name] for name in _NAMES if name in performance.metrics}
    table = pd.DataFrame(
        {
            "Measure": [_NAMES[name] for name in metrics],
            "On test rows": [metric_text(name, *triple) for name, triple in metrics.items()],
        }
    )
    caption = f"{performance.rows:,} test rows of {performance.patients:,} patients"
    caption += f", pooled over {performance.folds} folds." if performance.folds else "."
    if len(classes) == 2:
        caption += f" A row with every input is called {classes[1]} from an output of {performance.threshold:.3g}."
        if performance.folds:
            caption += " That threshold is for new patients; each fold was judged at its own."
    blocks: list[Block] = [
        Picture.of(
            roc_figure(performance, classes),
            "ROC curve with its 95% band. The nearer the top left corner, the better; the diagonal is chance.",
        ),
        Picture.of(
            _confusion_figure(performance.confusion, classes),
            "Test rows by truth and call, with each line's percentages. Right calls lie on the diagonal.",
        ),
        Table(table, caption),
    ]
    summary: dict[str, float] = {}
    for name, (value, low, high) in metrics.items():
        summary |= {name: value, f"{name}_low": low, f"{name}_high": high}
    summary |= {"threshold": performance.threshold, "test_rows": performance.rows}
    summary |= {"patients": performance.patients, "folds": performance.folds}
    return Chapter("Performance", blocks, _findings(performance, classes), {"model": summary})


def roc_figure(performance: Performance, classes: tuple[str, ...] = ()) -> "Figure":
    """The ROC curve with its band; with more than two classes, a curve for each."""
    from fusionlens.plotting import GREY, RED, figure

    metrics = performance.metrics
    with figure(size=(4.4, 3.8)) as (fig, ax):
        for k, roc in performance.roc.items():
            name = classes[k] if classes and len(performance.roc) > 1 else f"AUROC {estimate(*metrics['auroc'])}"
            (line,) = ax.plot(roc["false_positives"], roc["sensitivity"], label=name)
            ax.fill_between(roc["false_positives"], roc["low"], roc["high"], color=line.get_color(), alpha=0.2, lw=0)
        if len(performance.roc) == 1:
            ax.plot(1 - metrics["specificity"][0], metrics["sensitivity"][0], "o", color=RED, label="at the threshold")
        ax.plot([0, 1], [0, 1], ":", color=GREY)
        ax.set(xlabel="False alarms (1 - specificity)", ylabel="Cases found (sensitivity)", xlim=(0, 1), ylim=(0, 1.01))
        ax.legend(loc="lower right")
    return fig


def _confusion_figure(confusion: np.ndarray, classes: tuple[str, ...]) -> "Figure":
    from fusionlens.plotting import figure

    shares = confusion / confusion.sum(1, keepdims=True)
    has_room = len(classes) <= 5
    with figure(size=(4.4, 3.8)) as (fig, ax):
        ax.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1)
        for (true, predicted), share in np.ndenumerate(shares):
            text = f"{confusion[true, predicted]:,}"
            if has_room:
                text += f"\n{share:.0%}"
            colour = "white" if share > 0.55 else "black"
            size = 10 if has_room else 6
            ax.text(predicted + 0.5, true + 0.5, text, ha="center", va="center", color=colour, size=size)
        ticks = np.arange(len(classes)) + 0.5
        ax.set_xticks(ticks, classes, rotation=0 if len(classes) == 2 else 60)
        ax.set_yticks(ticks, classes)
        ax.set(xlabel="The model's call", ylabel="Truth", ylim=(len(classes), 0))
    return fig


def _findings(performance: Performance, classes: tuple[str, ...]) -> list[Finding]:
    metrics = performance.metrics
    patients = "patients" if performance.folds else "test patients"
    text = f"On {performance.patients:,} {patients} its AUROC is {estimate(*metrics['auroc'])}, where 0.5 is chance. "
    if len(classes) == 2:
        text += f"It finds {percent(*metrics['sensitivity'])} of the “{classes[1]}” cases, "
        if not privacy.is_small(performance.rarest_patients):
            text += f"which are {performance.confusion[1].sum() / performance.rows:.0%} of all, "
        text += f"and clears {percent(*metrics['specificity'])} of the others."
    else:
        text += f"Averaged over the classes, it calls {percent(*metrics['balanced_accuracy'])} of rows right."
    findings = [Finding("How good it is", text)]
    if performance.account:
        findings.append(Finding("Which patients", performance.account))
    reversal = _reversal(performance, classes)
    if performance.rarest_patients < FEW_PATIENTS:
        count = privacy.count_text(performance.rarest_patients)
        opening = count.capitalize() if privacy.is_small(performance.rarest_patients) else f"Only {count}"
        few = f"{opening} {patients} are in the rarest class: too few to conclude anything."
        findings.insert(0, Finding("Too little data", few, warning="too_little_data"))
    elif metrics["auroc"][1] <= 0.5 and not reversal:
        chance = "The model cannot be told from chance on these patients, so nothing below shows that it is useful."
        if metrics["auroc"][2] < 0.5:
            chance = "The model does worse than chance on these patients: what it learned in training does not hold."
        findings.append(Finding("No better than chance", chance, warning="chance"))
    if reversal:
        findings.insert(0, Finding("Worse than chance", reversal, warning="chance"))
    return findings


def _reversal(performance: Performance, classes: tuple[str, ...]) -> str:
    """What an AUROC clearly below 0.5 suggests; empty for any other."""
    if performance.refitted:  # a model that learned these labels cannot have them the wrong way round
        return ""
    auroc, _, high = performance.metrics["auroc"]
    suspicion = "is clearly below 0.5, which suggests swapped labels or the wrong output."
    if len(classes) == 2:
        check = f"Check that both the label 1 and the output that is audited mean “{classes[1]}”."
        return f"The AUROC {suspicion} Turned round it would be {1 - auroc:.2f}. {check}" if high < 0.5 else ""

    check = f"Check that the labels and the model's outputs are both in the order {', '.join(classes)}."
    if high < 0.5:
        return f"The AUROC {suspicion} {check}"
    # Two swapped classes hide in the average. The top of a curve's band bounds that class's own AUROC.
    bounds = {k: np.trapezoid(roc["high"], roc["false_positives"]) for k, roc in performance.roc.items()}
    suspects = [f"“{classes[k]}”" for k, bound in bounds.items() if bound < 0.5]
    return f"The AUROC for {listed(suspects)} {suspicion} {check}" if suspects else ""


def _answer(inquiry: Inquiry) -> Performance:
    return measure_performance(inquiry.folds, seed=inquiry.settings.seed)


QUESTION = Question(
    name="performance",
    title="Performance",
    answer_type=Performance,
    answer=_answer,
    chapters=lambda performance, context: [performance_chapter(performance, context.classes)],
    preview=roc_figure,
    uses=("seed",),
    node="judge_model",
)
