"""What an audit's findings come to. Whether to use the model is for people to decide."""

from collections.abc import Iterable, Sequence

from fusionlens.report import Chapter, Finding
from fusionlens.report.wording import listed

FAULTS = {
    "leak": "a possible leak of the outcome",
    "overlap": "patients whom it was fitted on",
    "too_little_data": "too little data",
    "chance": "performance at or below chance",
    "shortcut": "a shortcut",
    "subgroup": "unequal results between groups",
    "miscalibrated": "risks that are miscalibrated",
    "no_added_value": "no gain over a plainer alternative",
    "drift": "change over time",
    "input": "trouble with an input",
}


def verdict(chapters: Sequence[Chapter]) -> str:
    """The verdict in a sentence or two. It gives an all-clear only if every check was settled.

    Example:
        >>> verdict([Chapter("Subgroups", [], [Finding("Subgroups", "None were named.", unsettled=True)])])
        'No fault was found, but not all was settled: subgroups.'
    """
    findings = [finding for chapter in chapters for finding in chapter.findings]
    on_performance = [finding for chapter in chapters if is_on_performance(chapter) for finding in chapter.findings]
    kinds = {finding.warning for finding in findings}
    unsettled = listed(_topics(finding for finding in findings if finding.unsettled and not finding.warning), "")

    if flattery := [FAULTS[kind] for kind in ("leak", "overlap") if kind in kinds]:
        return f"Do not rely on these figures yet: they may be flattered by {listed(flattery)}."
    if any(finding.warning == "chance" for finding in on_performance):
        return "Not shown to work: the model does no better than chance on these patients."
    if any(finding.warning == "too_little_data" for finding in on_performance):
        return "No verdict: there are too few patients to judge the model."
    if concerns := [fault for kind, fault in FAULTS.items() if kind in kinds]:
        text = f"Needs attention before use: {listed(concerns)}."
        return f"{text} Not settled: {unsettled}." if unsettled else text
    if unsettled:
        return f"No fault was found, but not all was settled: {unsettled}."
    return "No fault was found, and every check that could be made had enough patients."


def is_on_performance(chapter: Chapter) -> bool:
    """Whether this is the chapter that gives the model's AUROC."""
    return "auroc" in chapter.summary.get("model", {})


def _topics(findings: Iterable[Finding]) -> list[str]:
    return list(dict.fromkeys(finding.topic[0].lower() + finding.topic[1:] for finding in findings))
