"""The chapters that set performance, importance and calibration beside earlier results.

`old` and `new` are what a page calls the two sets of results.
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fusionlens.attribution import Importance
from fusionlens.auditing.questions.reliability import (
    calibration_caption,
    calibration_sentence,
    calibration_summary,
    calls_table,
)
from fusionlens.plotting import BLUE, ORANGE, figure
from fusionlens.reliability import ReliabilityEvaluation
from fusionlens.reliability.plots import plot_calibration
from fusionlens.report import Block, Chapter, Finding, Note, Picture, Table
from fusionlens.report.wording import cells, estimate, listed
from fusionlens.scoring.changes import calibration_holds, changes, importance_holds, moved_shares, performance_holds
from fusionlens.stats.metrics import metric_label

_MOST_DRAWN = 15
_MOST_NAMED = 3
_USUAL_OUT_OF_RANGE = 0.02  # the share of rows past which it is a finding
_VERDICTS = {True: "It holds.", False: "It has fallen.", None: "There are too few patients to tell whether it holds."}


def performance_shift_chapter(
    before: ReliabilityEvaluation, after: ReliabilityEvaluation, old: str = "Audit", new: str = "New cohort"
) -> Chapter:
    change = changes(before.performance, after.performance)
    holds = performance_holds(change)
    auroc = estimate(*after.performance.loc["auroc"])
    text = f"{_VERDICTS[holds]} AUROC is {auroc}, against {change.loc['auroc', 'before']:.2f} before"
    for name in ("sensitivity", "specificity"):
        text += f"; {name} {change.loc[name, 'after']:.0%} against {change.loc[name, 'before']:.0%}"

    table = _table(change.rename(index=metric_label), "Measure", old, new)
    caption = (
        f"{before.rows:,} rows before and {after.rows:,} now, at the same thresholds. Accuracy moves with prevalence."
    )
    blocks: list[Block] = [*map(Note, after.notes), Table(table, caption)]
    model = {f"{name}{end}": change.loc[name, f"after{end}"] for name in change.index for end in ("", "_low", "_high")}
    summary = {"model": model, "change": change["change"].to_dict()}
    return Chapter(
        "Performance", blocks, [Finding("Performance", text + ".", warning="drift" if not holds else None)], summary
    )


def importance_shift_chapter(
    before: Importance, after: Importance, old: str = "Audit", new: str = "New cohort"
) -> Chapter:
    change = changes(before.table, after.table)
    holds = importance_holds(change)
    if holds:
        text = f"It holds: the model relies on its inputs much as before, most on {change['after'].idxmax()}."
    elif holds is None:
        text = "No input's share has clearly moved, but there are too few patients to be sure."
    else:
        moved = moved_shares(change).head(_MOST_NAMED)
        moves = [f"{name} from {line['before']:.0%} to {line['after']:.0%}" for name, line in moved.iterrows()]
        text = f"It has shifted: {listed(moves)}."

    blocks: list[Block] = [Note(after.note)] if after.note else []
    blocks += [
        Picture.of(
            _shares_figure(change, old, new),
            "Each input's share with its 95% interval. Intervals that lie apart show a shift.",
        ),
        Table(_table(change, "Input", old, new), f"Shares by the {after.method} method."),
    ]
    summary = {"importance": change["after"].to_dict(), "importance_change": change["change"].to_dict()}
    return Chapter(
        "Importance", blocks, [Finding("Importance", text, warning="drift" if holds is False else None)], summary
    )


def calibration_shift_chapter(
    before: ReliabilityEvaluation,
    after: ReliabilityEvaluation,
    classes: tuple[str, ...],
    old: str = "Audit",
    new: str = "New cohort",
) -> Chapter:
    plot = plot_calibration(
        {old: before.calibration, new: after.calibration}, "Stated reliability", "Calls that were right"
    )
    blocks: list[Block] = [Picture.of(plot, f"Dots should lie on the line. {calibration_caption(after.calibration)}")]
    text = calibration_sentence(after.calibration, "stated reliability")
    if before.risk is not None and after.risk is not None:
        plot = plot_calibration({old: before.risk, new: after.risk}, "Calibrated risk", f"Rows that were {classes[1]}")
        blocks.append(Picture.of(plot, f"Dots should lie on the line. {calibration_caption(after.risk)}"))
        bins = after.risk.bins
        if len(bins):
            if after.risk.holds != after.calibration.holds:
                text += f" {calibration_sentence(after.risk, 'risk')}"
            stated = np.average(bins["forecast"], weights=bins["rows"])
            observed = np.average(bins["observed"], weights=bins["rows"])
            text += f" Mean risk is {stated:.0%}, and {observed:.0%} were “{classes[1]}”."
    blocks.append(calls_table(after, classes, "How often each kind of call was right."))

    findings = [Finding("Calibration", text, warning="miscalibrated" if not calibration_holds(after) else None)]
    share_now = after.out_of_range / after.rows
    if share_now > _USUAL_OUT_OF_RANGE:
        share_before = before.out_of_range / before.rows
        text = (
            f"{share_now:.0%} of rows are unlike the held-out ones, against {share_before:.0%} before. "
            "They get no reliability, and calibration leaves them out."
        )
        findings.append(Finding("Out of range", text, warning="input"))
    summary = {
        "calibration": calibration_summary(after.calibration),
        "risk_calibration": None if after.risk is None else calibration_summary(after.risk),
        "out_of_range": after.out_of_range,
    }
    return Chapter("Calibration", blocks, findings, {"reliability": summary})


def _table(change: pd.DataFrame, heading: str, old: str, new: str) -> pd.DataFrame:
    columns = {old: "before", new: "after", "Change": "change"}
    return pd.DataFrame({heading: change.index} | {title: cells(change, name) for title, name in columns.items()})


def _shares_figure(change: pd.DataFrame, old: str, new: str) -> Figure:
    largest = change[["before", "after"]].max(axis=1).nlargest(_MOST_DRAWN)
    drawn = change.loc[largest.index]
    with figure(size=(6.4, 1.3 + 0.36 * len(drawn))) as (fig, ax):
        for side, label, colour, offset in (("before", old, BLUE, -0.15), ("after", new, ORANGE, 0.15)):
            places = np.arange(len(drawn)) + offset
            ax.hlines(places, drawn[f"{side}_low"], drawn[f"{side}_high"], color=colour)
            ax.plot(drawn[side], places, "o", color=colour, markersize=4, label=label)
        ax.set(yticks=range(len(drawn)), yticklabels=drawn.index, ylim=(len(drawn) - 0.4, -0.6))
        ax.set_xlabel("Share of importance")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return fig
