"""The chapters on deferring the least reliable calls, and on subgroups."""

import pandas as pd
from scipy.special import ndtri

from fusionlens.reliability import ReliabilityEvaluation
from fusionlens.reliability.breakdowns import FEWEST_PATIENTS
from fusionlens.reliability.plots import plot_coverage, plot_subgroups
from fusionlens.report.blocks import Block, Chapter, Finding, Picture, Table, Text
from fusionlens.report.wording import cells, listed, percent
from fusionlens.stats.calibration import TOLERANCE
from fusionlens.stats.estimates import Z

DEFERRED = 0.2
_NEAR_ENDS = {"behind": "behind_low", "gap": "gap_high"}  # the end of each interval that speaks for the model
_HEADINGS = {
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "cases_deferred": "Positive cases deferred",
}


def coverage_chapter(test: ReliabilityEvaluation, classes: tuple[str, ...]) -> Chapter:
    coverage = test.coverage.set_index("deferred", drop=False)
    start, kept, shown = coverage.loc[0], coverage.loc[DEFERRED], coverage.loc[[0, 0.1, 0.2, 0.3, 0.5]]
    text = (
        f"Defer the least reliable {DEFERRED:.0%} (reliability under {kept['below']:.0%}) and accuracy goes from "
        f"{start['accuracy']:.0%} to {percent(kept['accuracy'], kept['accuracy_low'], kept['accuracy_high'])}"
    )
    worse = kept.get("sensitivity", 1) < start.get("sensitivity", 1) - 0.05
    if pd.notna(kept.get("sensitivity")):
        text += (
            f", {'but' if worse else 'and'} sensitivity from {start['sensitivity']:.0%} to {kept['sensitivity']:.0%}"
        )
    if pd.notna(kept.get("cases_deferred")):
        text += f". The deferred hold {kept['cases_deferred']:.0%} of all true “{classes[1]}” cases"
    table = pd.DataFrame(
        {"Deferred": shown["deferred"].map("{:.0%}".format), "Reliability under": shown["below"]}
        | {heading: cells(shown, name) for name, heading in _HEADINGS.items() if name in shown}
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
    return Chapter("Deferring calls", blocks, [Finding("When to defer", text + ".", warning=bool(worse))], summary)


def subgroup_chapters(test: ReliabilityEvaluation) -> list[Chapter]:
    """One chapter, or none where no subgroups were named."""
    if test.subgroups is None:
        return []
    everyone = test.subgroups
    if "auroc" not in everyone:
        return [Chapter("Subgroups", [Text(f"No subgroup has {FEWEST_PATIENTS} patients, so none can be judged.")])]
    groups = everyone[everyone["patients"] >= FEWEST_PATIENTS]
    table = pd.DataFrame(
        {"Subgroup": groups["column"] + ": " + groups["level"], "Patients": groups["patients"]}
        | {"AUROC": cells(groups, "auroc")}
        | {_HEADINGS[name]: cells(groups, name) for name in ("sensitivity", "specificity", "accuracy")}
        | {"Stated reliability": groups["stated"].map("{:.2f}".format)}
    )
    blocks: list[Block] = [
        Picture.of(
            plot_subgroups(groups, test.performance.loc["auroc", "value"]),
            "Each subgroup with 95% intervals; dotted lines mark all rows, and a reliability that holds. Left of them "
            "is worse. Among many subgroups, one in twenty misses a line by chance.",
        ),
        Table(
            table,
            f"Performance and mean reliability. Groups of under {FEWEST_PATIENTS} patients are pooled or left out.",
        ),
    ]
    overall = test.table.iloc[0]
    usual_gap = overall.get("accuracy", 0) - overall.get("stated", 0)  # a fault of the whole cohort is no subgroup's
    kept = ["column", "level", "rows", "patients", "auroc", "sensitivity", "specificity", "accuracy", "stated"]
    return [
        Chapter(
            "Subgroups", blocks, [_subgroup_finding(groups, usual_gap)], {"subgroups": groups[kept].to_dict("records")}
        )
    ]


def _subgroup_finding(groups: pd.DataFrame, usual_gap: float) -> Finding:
    groups = groups.reindex(columns=groups.columns.union(["behind", "behind_low", "behind_high"]))
    # Among many subgroups some miss a 95% interval by chance, so a finding needs Bonferroni's wider one.
    wider = ndtri(1 - 0.05 / max(len(groups), 2)) / Z
    sure = {name: groups[name].abs() > wider * (groups[name] - groups[end]).abs() for name, end in _NEAR_ENDS.items()}
    behind = groups[sure["behind"] & (groups["behind"] > 0.03)].nlargest(2, "behind")
    flattered = groups[sure["gap"] & (groups["gap"] < min(usual_gap, 0) - TOLERANCE)].nsmallest(2, "gap")
    sentences = [
        f"The model does worse where {g.column} is {g.level}: AUROC {g.auroc:.2f} against {g.auroc + g.behind:.2f}."
        for g in behind.itertuples()
    ] + [
        f"Reliability is overstated by {-100 * g.gap:.0f} in 100 where {g.column} is {g.level}."
        for g in flattered.itertuples()
    ]
    if sentences:
        return Finding("Subgroups", " ".join(sentences), warning=True)
    text = f"No subgroup by {listed(groups['column'].unique())} does clearly worse"
    if (hidden := groups["behind_high"].max()) > 0.1:
        text += f", but there are too few patients to rule out a gap of {hidden:.2f} in AUROC"
    return Finding("Subgroups", text + ".")
