"""The chapters on deferring the least reliable predictions, and on subgroups."""

import pandas as pd
from scipy.special import ndtri

from fusionlens.auditing.formats import metric_cells, percent_value, share_text
from fusionlens.privacy import SMALLEST_GROUP
from fusionlens.reliability import ReliabilityEvaluation
from fusionlens.reliability.plots import plot_coverage, plot_subgroups
from fusionlens.report.blocks import Block, Chapter, Finding, Picture, Table, Text
from fusionlens.report.wording import cells, listed, percent, triple
from fusionlens.stats.calibration import TOLERANCE
from fusionlens.stats.estimates import Z

DEFERRED = 0.2
_HEADINGS = {
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "cases_deferred": "Positive cases deferred",
}


def coverage_chapter(test: ReliabilityEvaluation, classes: tuple[str, ...]) -> Chapter:
    """What is gained by leaving the least reliable predictions to a clinician."""
    coverage = test.coverage.set_index("deferred", drop=False)
    shown = coverage.loc[[0, 0.1, 0.2, 0.3, 0.5]]
    kept = coverage.loc[DEFERRED]
    table = pd.DataFrame(
        {"Deferred": shown["deferred"].map("{:.0%}".format), "Reliability under": shown["below"].map(percent_value)}
        | {heading: metric_cells(shown, name) for name, heading in _HEADINGS.items() if name in shown}
    )
    blocks: list[Block] = [
        Text(
            "Calls that are out of range or least reliable can be left to a clinician. These figures are for the rest."
        ),
        Picture.of(
            plot_coverage(test.coverage),
            "Error against coverage, with 95% intervals. Read from the right: a line that falls means that deferring "
            "removes errors. Where a class is rare, the overall error can fall while its own rises.",
        ),
        Table(table, "Performance on the rows that are kept."),
    ]
    summary = {"deferral": {name: kept[name] for name in ("deferred", "below", *_HEADINGS) if name in kept}}
    return Chapter("Deferring calls", blocks, [_deferral_finding(coverage.loc[0], kept, classes)], summary)


def _deferral_finding(everyone: pd.Series, kept: pd.Series, classes: tuple[str, ...]) -> Finding:
    text = (
        f"Defer the least reliable {DEFERRED:.0%} (reliability under {kept['below']:.0%}) and accuracy goes from "
        f"{_rate(everyone, 'accuracy')} to {percent(*triple(kept, 'accuracy'))}"
    )
    finds_fewer = bool(kept.get("sensitivity", 1) < everyone.get("sensitivity", 1) - 0.05)
    if pd.notna(kept.get("sensitivity")):
        joint = "but" if finds_fewer else "and"
        text += f", {joint} sensitivity from {_rate(everyone, 'sensitivity')} to {_rate(kept, 'sensitivity')}"
    if pd.notna(kept.get("cases_deferred")):
        text += f". The deferred hold {_rate(kept, 'cases_deferred')} of all true “{classes[1]}” cases"
    return Finding("When to defer", f"{text}.", warning="miscalibrated" if finds_fewer else None)


def _rate(line: pd.Series, name: str) -> str:
    return share_text(*triple(line, name))


def subgroup_chapters(test: ReliabilityEvaluation) -> list[Chapter]:
    """The chapter on subgroups, or no chapter where none were named."""
    if test.subgroups is None:
        return []
    groups = test.subgroups[test.subgroups["patients"] >= SMALLEST_GROUP]  # format 1 stored smaller ones too
    if groups.empty:
        return [Chapter("Subgroups", [Text(f"No subgroup has {SMALLEST_GROUP} patients, so none can be judged.")])]
    table = pd.DataFrame(
        {"Subgroup": groups["column"] + ": " + groups["level"], "Patients": groups["patients"]}
        | {"AUROC": cells(groups, "auroc")}
        | {_HEADINGS[name]: metric_cells(groups, name) for name in ("sensitivity", "specificity", "accuracy")}
        | {"Stated reliability": groups["stated"].map(percent_value)}
    )
    blocks: list[Block] = [
        Picture.of(
            plot_subgroups(groups, test.performance.loc["auroc", "value"]),
            "Each subgroup with 95% intervals; dotted lines mark all rows, and a reliability that holds. Left of them "
            "is worse. Among many subgroups, one in twenty misses a line by chance.",
        ),
        Table(
            table,
            f"Performance and mean reliability. Groups of under {SMALLEST_GROUP} patients are pooled with others.",
        ),
    ]
    overall = test.table.iloc[0]
    usual_gap = overall.get("accuracy", 0) - overall.get("stated", 0)  # a fault of the whole cohort is no subgroup's
    kept = ["column", "level", "rows", "patients", "auroc", "sensitivity", "specificity", "accuracy", "stated"]
    summary = {"subgroups": groups[kept].to_dict("records")}
    return [Chapter("Subgroups", blocks, [_subgroup_finding(groups, usual_gap)], summary)]


def _subgroup_finding(groups: pd.DataFrame, usual_gap: float) -> Finding:
    groups = groups.reindex(columns=groups.columns.union(["behind", "behind_low", "behind_high"]))
    # Among many subgroups some miss a 95% interval by chance, so a finding needs Bonferroni's wider one.
    wider = ndtri(1 - 0.05 / max(len(groups), 2)) / Z

    def is_sure(name: str, kind_end: str) -> pd.Series:
        """Whether the wider interval misses 0, on the side that speaks for the model."""
        return groups[name].abs() > wider * (groups[name] - groups[kind_end]).abs()

    is_behind = is_sure("behind", "behind_low") & (groups["behind"] > 0.03)
    is_flattered = is_sure("gap", "gap_high") & (groups["gap"] < min(usual_gap, 0) - TOLERANCE)
    sentences = []
    for group in groups[is_behind].nlargest(2, "behind").to_dict("records"):
        sentences.append(
            f"The model does worse where {group['column']} is {group['level']}: "
            f"AUROC {group['auroc']:.2f} against {group['auroc'] + group['behind']:.2f}."
        )
    for group in groups[is_flattered].nsmallest(2, "gap").to_dict("records"):
        sentences.append(
            f"Reliability is overstated by {-100 * group['gap']:.0f} in 100 "
            f"where {group['column']} is {group['level']}."
        )
    if sentences:
        return Finding("Subgroups", " ".join(sentences), warning="subgroup")
    text = f"No subgroup by {listed(groups['column'].unique())} has a clearly lower AUROC"
    largest_gap = groups["behind_high"].max()
    if largest_gap > 0.1:
        text += f", but there are too few patients to rule out a gap of {largest_gap:.2f}"
    return Finding("Subgroups", text + ". Their error rates may still differ: see the table.")
