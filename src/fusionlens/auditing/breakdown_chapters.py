"""The chapters on deferring the least reliable predictions, and on subgroups."""

import pandas as pd

from fusionlens.auditing.formats import metric_cells, percent_value, share_text
from fusionlens.privacy import SMALLEST_GROUP
from fusionlens.reliability import ReliabilityEvaluation
from fusionlens.reliability.plots import plot_coverage, plot_subgroups
from fusionlens.report.blocks import Block, Chapter, Finding, Picture, Table, Text
from fusionlens.report.wording import cells, percent, triple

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
    """The appendix on reliability within each subgroup, or no chapter where none were named."""
    if test.subgroups is None:
        return []
    groups = test.subgroups[test.subgroups["patients"] >= SMALLEST_GROUP]  # format 1 stored smaller ones too
    if groups.empty:
        return []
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
        Table(table, "Performance and mean reliability."),
    ]
    findings = []
    if "auroc_ratio" not in groups:  # such an audit has no answer on subgroups, so this table is all that there is
        text = "An earlier release made this audit, and did not compare the groups' error rates. Audit the model again."
        findings.append(Finding("Subgroups", text, unsettled=True))
    kept = ["column", "level", "rows", "patients", "auroc", "sensitivity", "specificity", "accuracy", "stated"]
    summary = {"subgroups": groups[kept].to_dict("records")}
    return [Chapter("Reliability by subgroup", blocks, findings, summary, appendix=True)]
