"""Is the model's own output the risk that it claims to be?"""

from math import inf, isfinite
from typing import TYPE_CHECKING, Any

import pandas as pd

from fusionlens.auditing.question import ChapterContext, Inquiry, Question
from fusionlens.performance.calibration import LIMITS, OwnCalibration, distance_from_diagonal, measure_calibration
from fusionlens.report.blocks import Block, Chapter, Details, Finding, Picture, Table, Text
from fusionlens.report.wording import estimate, triple
from fusionlens.stats.calibration import Calibration
from fusionlens.stats.sample_size import more_patients

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TITLE = "Calibration"
# Each measure's heading, and its digits.
_MEASURES = {
    "observed_over_expected": ("Observed over expected", 2),
    "intercept": ("Intercept", 2),
    "slope": ("Slope", 2),
    "brier": ("Brier score", 3),
}
_PRECISIONS = {
    "auroc": "AUROC to within 0.05",
    "observed_over_expected": "Observed over expected to within 0.1",
    "slope": "Calibration slope to within 0.1",
}


def calibration_chapter(
    answer: OwnCalibration, classes: tuple[str, ...], recalibrated: Calibration | None = None
) -> Chapter:
    """The calibration plot and measures of the model's own output.

    Args:
        classes: the classes' names, the negative one first.
        recalibrated: how the risks that FusionLens gives fared on the same rows, to be drawn beside it.
    """
    blocks: list[Block] = []
    if answer.stated_prevalence is not None:
        blocks.append(Text(f"The rows are weighted to the stated prevalence of {answer.stated_prevalence * 100:g}%."))
    if all(curve.empty for curve in answer.curves.values()):
        blocks.append(Text("There is no curve, as the outputs hardly differ or too few patients have each outcome."))
    else:
        caption = (
            "The model's own output, as a smooth curve with its 95% band. Above the diagonal it understates the risk, "
            "and below it overstates it."
        )
        blocks.append(Picture.of(calibration_figure(answer, classes), caption))
    if recalibrated is not None and not recalibrated.bins.empty:
        caption = "The same once recalibrated on other patients, as FusionLens does, with 95% intervals."
        if answer.stated_prevalence is not None:
            caption += " It is for this cohort's prevalence, and not the stated one."
        blocks.append(Picture.of(_recalibrated_figure(recalibrated), caption))
    blocks += [_measures_table(answer, classes), _method(answer)]
    return Chapter(TITLE, blocks, [_finding(answer, classes)], {"calibration": _summary(answer, classes)})


def calibration_figure(answer: OwnCalibration, classes: tuple[str, ...] = ()) -> "Figure":
    """The observed rate against the model's own output, with its band; with more than two classes, one for each."""
    from fusionlens.plotting import figure

    curves = {k: curve for k, curve in answer.curves.items() if not curve.empty}
    with figure(size=(4.4, 3.8)) as (fig, ax):
        for k, curve in curves.items():
            (line,) = ax.plot(curve["risk"], curve["observed"], label=classes[k] if classes else str(k))
            ax.fill_between(curve["risk"], curve["low"], curve["high"], color=line.get_color(), alpha=0.2, lw=0)
        top = max((curve[["risk", "observed"]].max(axis=None) for curve in curves.values()), default=1)
        _risk_axes(ax, top, "The model's own output")
        if len(answer.curves) > 1 and curves:
            ax.legend(loc="upper left")
    return fig


def _recalibrated_figure(recalibrated: Calibration) -> "Figure":
    from fusionlens.plotting import GREEN, figure

    bins = recalibrated.bins
    with figure(size=(4.4, 3.8)) as (fig, ax):
        ax.vlines(bins["forecast"], bins["low"], bins["high"], color=GREEN)
        ax.plot(bins["forecast"], bins["observed"], "o", color=GREEN, markersize=4)
        _risk_axes(ax, bins[["forecast", "high"]].max(axis=None), "Recalibrated risk")
    return fig


def _risk_axes(ax: Any, highest: float, label: str) -> None:
    from matplotlib.ticker import PercentFormatter

    from fusionlens.plotting import GREY

    top = min(1.1 * highest, 1)
    ax.plot([0, top], [0, top], ":", color=GREY)
    ax.set(xlabel=label, ylabel="Observed rate", xlim=(0, top), ylim=(0, top))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


def _cell(line: Any, name: str) -> str:
    return estimate(*triple(line, name), _MEASURES[name][1]) if isfinite(line[name]) else "cannot be measured"


def _measures_table(answer: OwnCalibration, classes: tuple[str, ...]) -> Table:
    table = answer.table
    caption = (
        "Observed over expected is ideally 1 and the intercept 0: above that, there are more cases than predicted. "
        "The slope is ideally 1: below that, the risks are too extreme. A lower Brier score is better"
    )
    if len(table) > 1:
        shown = {"Class": [classes[k] for k in table.index]}
        shown |= {title: [_cell(line, name) for _, line in table.iterrows()] for name, (title, _) in _MEASURES.items()}
        return Table(pd.DataFrame(shown), f"{caption}. Each class is set against all the others.")
    line = table.iloc[0]
    lines = [(title, _cell(line, name)) for name, (title, _) in _MEASURES.items()]
    caption += f"; giving everyone the average risk would score {line['chance']:.3f}."
    return Table(pd.DataFrame(lines, columns=["Measure", "The model's own output"]), caption)


def _method(answer: OwnCalibration) -> Details:
    ratio, slope = LIMITS["observed_over_expected"], LIMITS["slope"]
    text = (
        f"The output is miscalibrated if observed over expected is surely not 1 and lies outside "
        f"{_between(ratio.slight)}, if the slope is surely outside {_between(slope.sure)} and lies outside "
        f"{_between(slope.slight)}, or if the curve is surely more than 5 points off for a tenth of the rows. That is "
        f"ruled out if the intervals lie within {_between(ratio.holding)} and {_between(slope.holding)}."
    )
    if answer.has_certainties:
        text += (
            " Some outputs are exactly 0 or 1. For the intercept, the slope and the curve, they count as just beyond "
            "the most extreme of the others."
        )
    needed = {title: answer.patients_for_precision[name] for name, title in _PRECISIONS.items()}
    lines = [(title, f"{count:,.0f}" if isfinite(count) else "cannot be told") for title, count in needed.items()]
    caption = f"By Riley and others (2021), with one row a patient. This audit has {answer.patients:,}."
    table = Table(pd.DataFrame(lines, columns=["To know", "Patients needed"]), caption)
    return Details("How this is judged, and the patients that a validation study needs", [Text(text), table])


def _between(limit: float) -> str:
    return f"{1 / limit:.2f} to {limit:.2f}"


def _finding(answer: OwnCalibration, classes: tuple[str, ...]) -> Finding:
    table = answer.table
    ratios = table["observed_over_expected"].fillna(1)
    distances = pd.concat([ratios, 1 / ratios], axis=1).max(axis=1)
    faulty = [k for k, faults in answer.faults.items() if faults]
    worst = distances[faulty or table.index].idxmax()
    line = table.loc[worst]
    risks = "The model's own risks" if len(table) == 1 else f"The model's own risks of “{classes[worst]}”"
    if answer.stated_prevalence is not None:
        risks = f"At the stated prevalence, {risks[0].lower()}{risks[1:]}"
    if faulty:
        text = f"{risks} {_fault(line, answer.faults[worst], answer.curves[worst])}."
        if len(faulty) > 1:
            text += f" They are off for {len(faulty)} of the {len(table)} classes."
        if line["slope_low"] > 0 and len(answer.faults[worst]) == 1:
            text += " Recalibrate them before reading them as risks."
        return Finding(TITLE, text, warning="miscalibrated")

    figures = f"observed over expected cases {_cell(line, 'observed_over_expected')}, slope {_cell(line, 'slope')}"
    if len(table) > 1:
        figures += f" for “{classes[worst]}”, the furthest off"
    if answer.holds:
        opening = risks if len(table) == 1 else "The model's own risks"
        return Finding(TITLE, f"{opening} show no large error: {figures}.")
    if table["slope"].isna().any():
        text = (
            "Calibration cannot be judged, as there are hardly any cases, or the model's outputs are all alike or part "
            "the outcomes perfectly."
        )
    else:
        more = more_patients(answer.patients_to_tell, answer.patients)
        text = f"Too few patients to tell whether the model's own risks are right: {figures}; {more}."
    return Finding(TITLE, text, unsettled=True)


def _fault(line: Any, faults: tuple[str, ...], curve: pd.DataFrame) -> str:
    """Ends a sentence that starts with "The risks"."""
    if line["observed_over_expected"] == inf:
        return "are all 0, though some patients have the outcome"
    parts = []
    if "observed_over_expected" in faults:
        way = "low" if line["observed_over_expected"] > 1 else "high"
        parts.append(f"too {way}, with {_cell(line, 'observed_over_expected')} times the cases that it predicts")
    if "slope" in faults:
        way = "too extreme" if line["slope"] < 1 else "too close to the average"
        if line["slope_low"] <= 0:
            way = "no guide to the outcome"
        parts.append(f"{way}, with a calibration slope of {_cell(line, 'slope')}")
    if parts:
        return f"are {', and '.join(parts)}"
    point = curve.loc[distance_from_diagonal(curve).idxmax()]
    observed = f"{point['observed']:.0%} ({100 * point['low']:.0f} to {point['high']:.0%})"
    return f"are off in places: where it gives {point['risk']:.0%}, {observed} have the outcome"


def _summary(answer: OwnCalibration, classes: tuple[str, ...]) -> dict[str, Any]:
    measures = answer.table.drop(columns="chance")
    shared = {"holds": answer.holds, "patients_needed": answer.patients_for_precision}
    if len(measures) == 1:
        return measures.iloc[0].to_dict() | shared
    return {"classes": measures.rename(index=dict(enumerate(classes))).to_dict("index"), **shared}


def _answer(inquiry: Inquiry) -> OwnCalibration:
    rows = inquiry.folds.rows
    return measure_calibration(inquiry.folds.logits(), rows.labels, rows.patients, inquiry.settings.prevalence)


def _chapters(answer: OwnCalibration, context: ChapterContext) -> list[Chapter]:
    reliability = context.answers.get("reliability")
    return [calibration_chapter(answer, context.classes, reliability.reported.risk if reliability else None)]


QUESTION = Question(
    name="calibration",
    title=TITLE,
    answer_type=OwnCalibration,
    answer=_answer,
    chapters=_chapters,
    preview=calibration_figure,
    uses=("audit.prevalence",),
    dataset="own_calibration",
    node="judge_calibration",
)
