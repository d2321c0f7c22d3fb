"""How well does the model tell the classes apart on test rows?"""

from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np

from fusionlens import privacy
from fusionlens.auditing.formats import share_text
from fusionlens.auditing.question import Inquiry, Question
from fusionlens.auditing.threshold_blocks import (
    idle_threshold_findings,
    measures_table,
    risk_text,
    target_findings,
    target_summary,
    threshold_blocks,
)
from fusionlens.performance.discrimination import Performance, measure_performance
from fusionlens.performance.threshold_table import as_cells
from fusionlens.report.blocks import Block, Chapter, Details, Finding, Picture, Text
from fusionlens.report.wording import estimate, listed, percent
from fusionlens.stats.sample_size import more_patients, patients_for_auroc

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEW_PATIENTS = 20  # of the rarest class among the test rows; with fewer, an AUROC is known to no better than 0.1


def performance_chapter(performance: Performance, classes: tuple[str, ...]) -> Chapter:
    """The ROC curve, the confusion matrix, the thresholds and the metrics. `classes` are the classes' names."""
    caption = f"{performance.rows:,} rows of {performance.patients:,} patients"
    caption += f", pooled over {performance.folds} folds." if performance.folds else "."
    measures = measures_table(performance, caption)
    thresholds = threshold_blocks(performance)
    blocks: list[Block] = [
        Picture.of(
            roc_figure(performance, classes),
            "ROC curve with its 95% band. The nearer the top left corner, the better; the diagonal is chance.",
        ),
        Picture.of(
            _confusion_figure(performance.confusion, classes),
            "Rows by truth and prediction, with each line's percentages. Right predictions lie on the diagonal.",
        ),
    ]
    if len(classes) == 2:
        blocks.append(Text(_threshold_text(performance)))
    blocks += [*thresholds, Details("Every measure at the threshold in use", [measures])] if thresholds else [measures]
    model = as_cells(performance.metrics) | {"threshold": performance.threshold, "test_rows": performance.rows}
    model |= {"patients": performance.patients, "folds": performance.folds}
    if performance.prevalence is not None:
        model["stated_prevalence"] = performance.prevalence
    summary: dict[str, Any] = {"model": model, **target_summary(performance)}
    if performance.thresholds is not None:
        summary["thresholds"] = performance.thresholds.to_dict("records")
    return Chapter("Performance", blocks, _findings(performance, classes), summary)


def _threshold_text(performance: Performance) -> str:
    point = performance.operating_point
    text = f"A patient with every input is flagged from an output of {risk_text(performance.threshold)}"
    if point is None or not point.is_fitted:
        return f"{text}."
    text += f", which validation patients chose for {point}."
    if point.kind == "balanced":
        text += " To choose that trade yourself, set an operating point."
    if performance.folds:
        text += " That threshold is for new patients; each fold was judged at its own."
    return text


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
    from fusionlens.plotting import figure, shortened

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
        is_binary = len(classes) == 2
        names = [fill(name, 14) for name in shortened(classes, 42)] if is_binary else classes
        ax.set_xticks(ticks, names, rotation=0 if is_binary else 60)
        ax.set_yticks(ticks, names)
        ax.set(xlabel="Prediction", ylabel="Truth", ylim=(len(classes), 0))
    return fig


def _findings(performance: Performance, classes: tuple[str, ...]) -> list[Finding]:
    findings = [Finding("How good it is", _how_good(performance, classes)), *target_findings(performance)]
    if performance.account:
        findings.append(Finding("Which patients", performance.account, minor=True))
    _, low, high = performance.metrics["auroc"]
    reversal = _reversal(performance, classes)
    if performance.rarest_patients < FEW_PATIENTS:
        findings.insert(0, Finding("Too little data", _too_little(performance), warning="too_little_data"))
    elif low <= 0.5 and not reversal:
        chance = "The model cannot be told from chance on these patients, so nothing below shows that it is useful."
        if high < 0.5:
            chance = "The model does worse than chance on these patients: what it learned in training does not hold."
        findings.append(Finding("No better than chance", chance, warning="chance"))
    elif not reversal:
        findings += idle_threshold_findings(performance)
    if reversal:
        findings.insert(0, Finding("Worse than chance", reversal, warning="chance"))
    return findings


def _how_good(performance: Performance, classes: tuple[str, ...]) -> str:
    metrics = performance.metrics
    text = f"On {performance.patients:,} {_whom(performance)} its AUROC is {estimate(*metrics['auroc'])}. "
    if len(classes) > 2:
        return f"{text}Averaged over the classes, {percent(*metrics['balanced_accuracy'])} of predictions are right."
    point = performance.operating_point
    aim = f"Set for {point}, it" if point and point.is_rate else "It"
    text += f"{aim} finds {percent(*metrics['sensitivity'])} of the “{classes[1]}” cases"
    if "flag_rate" not in metrics or privacy.is_small(performance.rarest_patients):
        return f"{text}, and clears {percent(*metrics['specificity'])} of the others."
    stated = "" if performance.prevalence is None else "_at_prevalence"
    flagged, ppv = share_text(*metrics[f"flag_rate{stated}"]), metrics[f"ppv{stated}"]
    if not metrics["flag_rate"][0]:
        return f"{text}, as it flags nobody at this threshold."
    if performance.prevalence is None:
        return f"{text} by flagging {flagged} of all; {percent(*ppv)} of the flags are right."
    return (
        f"{text}. At {risk_text(performance.prevalence)} prevalence it would flag {flagged}, {percent(*ppv)} rightly."
    )


def _whom(performance: Performance) -> str:
    return "patients" if performance.folds else "test patients"


def _too_little(performance: Performance) -> str:
    """With a small group in the rarest class, the count of patients needed must not give its size away."""
    rarest = performance.rarest_patients
    opening = privacy.FEW.capitalize() if privacy.is_small(rarest) else f"Only {rarest}"
    share = max(rarest, privacy.SMALLEST_GROUP - 1) / max(performance.patients, 2 * privacy.SMALLEST_GROUP)
    auroc = float(np.clip(performance.metrics["auroc"][0], 0.6, 0.8))  # a higher one may be luck
    more = more_patients(patients_for_auroc(min(share, 0.5), auroc), performance.patients)
    at_least = ", if not more" if privacy.is_small(rarest) else ""
    return (
        f"{opening} {_whom(performance)} are in the rarest class: too few to conclude anything. "
        f"To know the AUROC within 0.05, {more}{at_least}."
    )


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
    return measure_performance(inquiry.folds, prevalence=inquiry.settings.prevalence, seed=inquiry.settings.seed)


QUESTION = Question(
    name="performance",
    title="Performance",
    answer_type=Performance,
    answer=_answer,
    chapters=lambda performance, context: [performance_chapter(performance, context.classes)],
    preview=roc_figure,
    uses=("audit.prevalence", "seed"),
    node="judge_model",
)
