"""The chapters on deferring the least reliable predictions, and on subgroups."""

import pandas as pd

from fusionlens.auditing.formats import metric_cells, percent_value
from fusionlens.privacy import SMALLEST_GROUP
from fusionlens.reliability import ReliabilityEvaluation
from fusionlens.reliability.plots import plot_coverage, plot_subgroups
from fusionlens.report.blocks import Block, Chapter, Finding, Picture, Table, Text
from fusionlens.report.wording import cells

DEFERRED = 0.2
_HEADINGS = {
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "cases_deferred": "Positive cases deferred",
}


def coverage_chapter(test: ReliabilityEvaluation, classes: tuple[str, ...], *, papers: bool = False) -> Chapter:
    """Performance without the least reliable predictions. With two classes only the papers' studies show it."""
    coverage = test.coverage.set_index("deferred", drop=False)
    kept = coverage.loc[DEFERRED]
    summary = {"deferral": {name: kept[name] for name in ("deferred", "below", *_HEADINGS) if name in kept}}
    title = "Deferring predictions"
    if len(classes) == 2 and not papers:
        return Chapter(title, [], summary=summary)
    shown = coverage.loc[[0, 0.1, 0.2, 0.3, 0.5]]
    table = pd.DataFrame(
        {"Deferred": shown["deferred"].map("{:.0%}".format), "Reliability under": shown["below"].map(percent_value)}
        | {heading: metric_cells(shown, name) for name, heading in _HEADINGS.items() if name in shown}
    )
    blocks: list[Block] = [
        Text(
            "These figures leave out the least reliable predictions. That is no rule to work by: the predictions of a "
            "rare class go first, so accuracy can rise while its cases are no longer found."
        ),
        Picture.of(plot_coverage(test.coverage), "Error against coverage, with 95% intervals. Read from the right."),
        Table(table, "Performance on the rows that are kept."),
    ]
    return Chapter(title, blocks, summary=summary, appendix=True)


def subgroup_reliability_chapters(test: ReliabilityEvaluation) -> list[Chapter]:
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
    title = "Reliability by subgroup"
    if "auroc_ratio" in groups:
        return [Chapter(title, blocks, appendix=True)]

    # An audit of format 1 has no answer on subgroups, so this table is all that there is.
    text = "An earlier release made this audit, and did not compare the groups' error rates. Audit the model again."
    kept = ["column", "level", "rows", "patients", "auroc", "sensitivity", "specificity", "accuracy", "stated"]
    summary = {"subgroups": groups[kept].to_dict("records")}
    return [Chapter(title, blocks, [Finding("Subgroups", text, unsettled=True)], summary, appendix=True)]
