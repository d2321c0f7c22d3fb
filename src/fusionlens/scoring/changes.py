"""Whether performance, importance and calibration still hold: one set of results against another."""

import numpy as np
import pandas as pd

from fusionlens.attribution import Importance
from fusionlens.auditing.chapters.reliability import (
    calibration_caption,
    calibration_sentence,
    calibration_summary,
    calls_table,
)
from fusionlens.plotting import BLUE, ORANGE, figure
from fusionlens.reliability import ReliabilityEvaluation
from fusionlens.reliability.plots import plot_calibration
from fusionlens.report.blocks import Block, Chapter, Finding, Note, Picture, Table
from fusionlens.report.wording import cells, estimate, listed
from fusionlens.stats.estimates import independent_difference
from fusionlens.stats.metrics import metric_label

AUROC_MARGIN = 0.05  # the fall that matters
RATE_MARGIN = 0.1  # in sensitivity or specificity
SHARE_MARGIN = 0.1  # in an input's share of importance
_MOST_DRAWN = 15


def changes(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """`before`, `after` and `change`, each with `_low` and `_high`.

    Both tables hold a value, a low and a high in each row, measured on different patients.
    """
    old, new = before.to_numpy(float), after.reindex(before.index).to_numpy(float)
    change = [independent_difference(later, earlier) for earlier, later in zip(old, new, strict=True)]
    columns = [f"{name}{end}" for name in ("before", "after", "change") for end in ("", "_low", "_high")]
    return pd.DataFrame(np.c_[old, new, change], before.index, columns)


def performance_holds(change: pd.DataFrame) -> bool | None:
    """False after a clear fall that matters; True where a fall in AUROC that matters is ruled out; else None."""
    if _fallen(change):
        return False
    return True if change.loc["auroc", "change_low"] > -AUROC_MARGIN else None


def importance_holds(change: pd.DataFrame) -> bool | None:
    """As `performance_holds`, for a move in any input's share. Twice the margin must be ruled out."""
    if len(_moved(change)):
        return False
    return True if (change[["change_low", "change_high"]].abs() < 2 * SHARE_MARGIN).all(axis=None) else None


def calibration_holds(judged: ReliabilityEvaluation) -> bool | None:
    """Risk is judged too: too much of it and too little can cancel in reliability, where both calls share a bin."""
    verdicts = [found.holds for found in (judged.calibration, judged.risk) if found is not None]
    return False if False in verdicts else all(verdicts) or None


def performance_shift_chapter(
    before: ReliabilityEvaluation, after: ReliabilityEvaluation, old: str = "Audit", new: str = "New cohort"
) -> Chapter:
    change = changes(before.performance, after.performance)
    holds, auroc = performance_holds(change), change.loc["auroc"]
    text = {
        True: "It holds. ",
        False: "It has fallen. ",
        None: "There are too few patients to tell whether it holds. ",
    }[holds]
    text += f"AUROC is {estimate(*after.performance.loc['auroc'])}, against {auroc['before']:.2f} before"
    for name in ("sensitivity", "specificity"):
        text += f"; {name} {change.loc[name, 'after']:.0%} against {change.loc[name, 'before']:.0%}"
    table = _table(change.rename(index=metric_label), "Measure", old, new)
    caption = (
        f"{before.rows:,} rows before and {after.rows:,} now, at the same thresholds. Accuracy moves with prevalence."
    )
    model = {f"{name}{end}": change.loc[name, f"after{end}"] for name in change.index for end in ("", "_low", "_high")}
    blocks: list[Block] = [*map(Note, after.notes), Table(table, caption)]
    summary = {"model": model, "change": change["change"].to_dict()}
    return Chapter("Performance", blocks, [Finding("Performance", text + ".", warning=not holds)], summary)


def importance_shift_chapter(
    before: Importance, after: Importance, old: str = "Audit", new: str = "New cohort"
) -> Chapter:
    change = changes(before.table, after.table)
    holds, drawn = (
        importance_holds(change),
        change.loc[change[["before", "after"]].max(axis=1).nlargest(_MOST_DRAWN).index],
    )
    moved = [
        f"{name} from {line['before']:.0%} to {line['after']:.0%}" for name, line in _moved(change).head(3).iterrows()
    ]
    text = {
        True: f"It holds: the model relies on its inputs much as before, most on {change['after'].idxmax()}.",
        False: f"It has shifted: {listed(moved)}.",
        None: "No input's share has clearly moved, but there are too few patients to be sure.",
    }[holds]
    with figure(size=(6.4, 1.3 + 0.36 * len(drawn))) as (fig, ax):
        for side, label, colour, offset in (("before", old, BLUE, -0.15), ("after", new, ORANGE, 0.15)):
            at = np.arange(len(drawn)) + offset
            ax.hlines(at, drawn[f"{side}_low"], drawn[f"{side}_high"], color=colour)
            ax.plot(drawn[side], at, "o", color=colour, markersize=4, label=label)
        ax.set(yticks=range(len(drawn)), yticklabels=drawn.index, ylim=(len(drawn) - 0.4, -0.6))
        ax.set_xlabel("Share of importance")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    blocks: list[Block] = [
        *([Note(after.note)] if after.note else []),
        Picture.of(fig, "Each input's share with its 95% interval. Intervals that lie apart show a shift."),
        Table(_table(change, "Input", old, new), f"Shares by the {after.method} method."),
    ]
    summary = {"importance": change["after"].to_dict(), "importance_change": change["change"].to_dict()}
    return Chapter("Importance", blocks, [Finding("Importance", text, warning=holds is False)], summary)


def calibration_shift_chapter(
    before: ReliabilityEvaluation,
    after: ReliabilityEvaluation,
    classes: tuple[str, ...],
    old: str = "Audit",
    new: str = "New cohort",
) -> Chapter:
    drawn = plot_calibration(
        {old: before.calibration, new: after.calibration}, "Stated reliability", "Calls that were right"
    )
    blocks: list[Block] = [Picture.of(drawn, f"Dots should lie on the line. {calibration_caption(after.calibration)}")]
    text = calibration_sentence(after.calibration, "stated reliability")
    if before.risk is not None and after.risk is not None:
        drawn = plot_calibration({old: before.risk, new: after.risk}, "Calibrated risk", f"Rows that were {classes[1]}")
        blocks.append(Picture.of(drawn, f"Dots should lie on the line. {calibration_caption(after.risk)}"))
        if len(bins := after.risk.bins):
            stated, seen = (np.average(bins[name], weights=bins["rows"]) for name in ("forecast", "observed"))
            text += f" {calibration_sentence(after.risk, 'risk')}" * (after.risk.holds != after.calibration.holds)
            text += f" Mean risk is {stated:.0%}, and {seen:.0%} were “{classes[1]}”."
    blocks.append(calls_table(after, classes, "How often each kind of call was right."))
    findings = [Finding("Calibration", text, warning=not calibration_holds(after))]
    if (share := after.out_of_range / after.rows) > 0.02:
        strange = (
            f"{share:.0%} of rows are unlike the held-out ones, against {before.out_of_range / before.rows:.0%} before."
        )
        findings.append(
            Finding("Out of range", f"{strange} They get no reliability, and calibration leaves them out.", True)
        )
    summary = {
        "calibration": calibration_summary(after.calibration),
        "risk_calibration": None if after.risk is None else calibration_summary(after.risk),
        "out_of_range": after.out_of_range,
    }
    return Chapter("Calibration", blocks, findings, {"reliability": summary})


def _fallen(change: pd.DataFrame) -> bool:
    margins = pd.Series({"auroc": AUROC_MARGIN, "sensitivity": RATE_MARGIN, "specificity": RATE_MARGIN})
    judged = change.loc[margins.index]
    return bool(((judged["change"] < -margins) & (judged["change_high"] < 0)).any())


def _moved(change: pd.DataFrame) -> pd.DataFrame:
    clear = (change["change_low"] > 0) | (change["change_high"] < 0)
    return change[clear & (change["change"].abs() > SHARE_MARGIN)].sort_values("change", key=abs, ascending=False)


def _table(change: pd.DataFrame, heading: str, old: str, new: str) -> pd.DataFrame:
    named = {old: "before", new: "after", "Change": "change"}
    return pd.DataFrame({heading: change.index} | {label: cells(change, name) for label, name in named.items()})
