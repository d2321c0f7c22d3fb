"""The first page of a report on several outcomes: a line for each, and their warnings together."""

from collections.abc import Iterable, Mapping
from typing import Any, get_args

import numpy as np
import pandas as pd

from fusionlens.auditing.formats import metric_text
from fusionlens.auditing.governance.verdict import FAULTS
from fusionlens.auditing.group_wording import some_of
from fusionlens.by_outcome import ByOutcome
from fusionlens.cohort import Cohort
from fusionlens.models.outcomes import unfit_outcomes
from fusionlens.report import Block, Chapter, Finding, Picture, Report, Table, Text
from fusionlens.report.blocks import Link, WarningKind
from fusionlens.report.linked import LinkedReport
from fusionlens.report.wording import estimate, listed, triple

_MOST_NAMED = 6
_MEASURES = {"auroc": "AUROC", "sensitivity": "Sensitivity", "specificity": "Specificity"}


def as_one_report(reports: Report | ByOutcome[Report], cohort: Cohort | None = None) -> Report:
    """The overview of several outcomes' reports, or the report of a study's one outcome.

    Args:
        cohort: that the model was trained on, so that the outcomes for which it was too small are named.
    """
    if not isinstance(reports, ByOutcome):
        return reports
    unfit = unfit_outcomes(cohort) if cohort else {}
    return overview(reports, {name: reason for name, reason in unfit.items() if name not in reports})


def overview(
    reports: ByOutcome[Report], left_out: Mapping[str, str], further: Iterable[Chapter] = (), verdict: str = ""
) -> LinkedReport:
    """A page with a line for each outcome, which links to that outcome's report.

    Args:
        left_out: the outcomes that have no report, each with the reason as a clause.
        further: chapters on all outcomes together, which come first.
        verdict: in place of a count of the outcomes that have a warning.
    """
    name, first = next(iter(reports.items()))
    summaries = {outcome: report.summary for outcome, report in reports.items()}
    models = pd.DataFrame.from_dict({outcome: one.get("model", {}) for outcome, one in summaries.items()}, "index")
    has_intervals = len(models) == len(reports) and "auroc_low" in models

    blocks: list[Block] = [
        Text(
            "Each outcome's name opens its own page. The checks there allow for their own comparisons, but not for the "
            "number of outcomes, so among many outcomes a few warnings come by chance."
        ),
        Table(_lines(reports, models if has_intervals else None), "Each outcome, on the rows that have its label."),
    ]
    findings = [*_left_out_findings(left_out), *_warnings(reports)]
    if has_intervals:
        areas = models[["auroc", "auroc_low", "auroc_high"]].astype(float).dropna().sort_values("auroc")
        blocks.append(Picture.of(_figure(areas), "Each outcome's AUROC with its 95% interval. 0.5 is chance."))
        findings.append(_range_finding(areas))
    else:
        findings.append(Finding("Outcomes", f"{listed(reports)}. Each has a page of its own."))

    labels = {
        outcome: Report(outcome, [Chapter("", [], _left_out_findings({outcome: reason}))]).summary
        for outcome, reason in left_out.items()
    }
    return LinkedReport(
        first.title.replace(f"{name}: ", "", 1),
        [*further, Chapter("The outcomes", blocks, findings, {"labels": labels})],
        f"{len(reports) + len(left_out)} outcomes of one model.",
        first.simulated,
        first.patient_level,
        verdict or (_verdict(reports) if first.verdict else ""),
        first.imprint,
        parts=dict(reports),
    )


def _lines(reports: ByOutcome[Report], models: pd.DataFrame | None) -> pd.DataFrame:
    lines = []
    for name, report in reports.items():
        line: dict[str, Any] = {"Outcome": Link(name)}
        if models is not None:
            model = models.loc[name]
            for key, heading in _MEASURES.items():
                if f"{key}_low" in model:
                    line[heading] = metric_text(key, *(np.nan if end is None else end for end in triple(model, key)))
        headline = next((finding.text for finding in report.findings if not finding.warning), "")
        lines.append(line | {"In short": report.verdict.partition(" Not settled:")[0] or headline})
    return pd.DataFrame(lines)


def _warnings(reports: ByOutcome[Report]) -> list[Finding]:
    """One for each kind. What all outcomes say alike, as of a shifted input, is said once in its own words."""
    by_outcome = {name: [one for one in report.findings if one.warning] for name, report in reports.items()}
    first, *others = by_outcome.values()
    shared = [finding for finding in first if all(finding in findings for findings in others)]
    warnings = list(shared)
    for kind in get_args(WarningKind):
        found = [
            (name, finding)
            for name, findings in by_outcome.items()
            for finding in findings
            if finding.warning == kind and finding not in shared
        ]
        if found:
            warnings.append(_gathered(kind, found))
    return warnings


def _gathered(kind: WarningKind, found: list[tuple[str, Finding]]) -> Finding:
    """One warning for those of a kind, each with its outcome. It quotes a lone one, and else names their inputs."""
    names = list(dict.fromkeys(name for name, _ in found))
    subjects = list(dict.fromkeys(finding.about for _, finding in found if finding.about))
    text = f"For {_named(names)}."
    if len(found) == 1:
        text += f" {found[0][1].text}"
    elif subjects:
        text += f" It concerns {_named(subjects)}."
    topic = FAULTS[kind].removeprefix("a ").capitalize()
    return Finding(topic, text, kind, about=subjects[0] if len(subjects) == 1 else None)


def _left_out_findings(left_out: Mapping[str, str]) -> list[Finding]:
    if not left_out:
        return []
    name, reason = next(iter(left_out.items()))
    text = f"Too few cases to judge {_named(list(left_out))}" + (f": {reason}." if len(left_out) == 1 else ".")
    if len(left_out) > 1:
        text += f" For {name}, {reason}."
    return [Finding("Left out", text, "too_little_data")]


def _named(names: list[str]) -> str:
    return some_of(names, _MOST_NAMED)


def _verdict(reports: ByOutcome[Report]) -> str:
    warned = sum(any(finding.warning for finding in report.findings) for report in reports.values())
    return f"Each outcome has a verdict of its own. There are warnings for {warned} of the {len(reports)} judged."


def _range_finding(areas: pd.DataFrame) -> Finding:
    ends = [f"{estimate(*line)} for {name}" for name, line in areas.iloc[[0, -1]].iterrows()]
    if len(areas) == 1:
        return Finding("How good it is", f"Its AUROC is {ends[0]}.")
    return Finding("How good it is", f"Its AUROC runs from {ends[0]} to {ends[1]}, where 0.5 is chance.")


def _figure(areas: pd.DataFrame) -> Any:
    from fusionlens.plotting import BLUE, GREY, figure

    places = np.arange(len(areas))
    with figure(size=(6.4, 1 + 0.24 * len(areas))) as (fig, ax):
        ax.axvline(0.5, color=GREY, linestyle=":")
        ax.hlines(places, areas["auroc_low"], areas["auroc_high"], color=BLUE)
        ax.plot(areas["auroc"], places, "o", color=BLUE, markersize=4)
        ax.set(yticks=places, yticklabels=areas.index, xlabel="AUROC", ylim=(-0.6, len(areas) - 0.4))
    return fig
