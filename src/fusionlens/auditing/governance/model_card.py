"""The model card (after Mitchell and others, 2019), and the table of settings."""

import json
from typing import Any

import pandas as pd

from fusionlens import __version__
from fusionlens.auditing.formats import metric_text
from fusionlens.auditing.governance.subject import NOT_STATED, Subject
from fusionlens.report import Block, Chapter, Report, Table, Text
from fusionlens.report.wording import estimate, listed, triple

TO_WRITE = "[Empty: a person must write this.]"
_MOST_INPUTS = 40
_STATEMENTS = {
    "intended_use": "Intended use",
    "not_for": "Where it must not be used",
    "ethics": "Ethics",
    "owner": "Who answers for it",
}
_RATES = {
    "auroc": "AUROC",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
    "flag_rate": "Share flagged",
}
_CALIBRATION = {
    "observed_over_expected": "Observed over expected cases (1 is right)",
    "slope": "Calibration slope (1 is right)",
}
_SIGNATURES = ("Decision, and any conditions", "Name and role", "Date", "Signature")


def model_card_chapter(report: Report, subject: Subject) -> Chapter:
    """The model on one page. Its figures are those of the summary of `report`, the whole audit."""
    summary = report.summary
    findings = [finding for chapter in report.chapters for finding in chapter.findings]
    faults = [(finding.topic, finding.text) for finding in findings if finding.warning]
    gaps = [(finding.topic, finding.text) for finding in findings if finding.unsettled and not finding.warning]
    statements = [(title, getattr(subject.card, key) or TO_WRITE) for key, title in _STATEMENTS.items()]
    blocks: list[Block] = [
        _table(statements, "Purpose", "What people state"),
        _table(_facts(summary, subject), "The model", "What was audited"),
        _table(_figures(summary), "Measure", "On the patients judged"),
    ]
    if faults:
        blocks.append(_table(faults, "Warning", "What was found"))
    if gaps:
        blocks.append(_table(gaps, "Not settled", "Why"))
    blocks += [
        Text("The figures hold for patients like these. They say nothing of another site, period or use."),
        _table([(line, "") for line in _SIGNATURES], "Review", "To be filled in by the reviewer"),
    ]
    return Chapter("Model card", blocks, summary={"about": subject.summary}, appendix=True, file="model_card.html")


def settings_chapter(subject: Subject) -> Chapter:
    """The settings with which the audit was made."""
    lines = [(name, _setting_text(value)) for name, value in subject.settings.items()]
    note = Text(f"A setting that is not listed has the default of FusionLens {__version__}.")
    return Chapter("Settings", [_table(lines, "Setting", "Value"), note], appendix=True)


def _facts(summary: dict[str, Any], subject: Subject) -> list[tuple[str, str]]:
    model = summary["model"]
    inputs = list(subject.inputs[:_MOST_INPUTS])
    if further := len(subject.inputs) - len(inputs):
        inputs.append(f"{further:,} more")
    judged = f"{model['patients']:,}, " + (f"in {model['folds']} folds" if model["folds"] else "in a test split")
    facts = [
        ("Name", subject.name),
        ("Kind", subject.description),
        ("Inputs", listed(inputs, "Not known to the audit")),
        *((f"Encoder of {name}", encoder) for name, encoder in subject.encoders.items()),
        *([("Encoder", subject.card.encoder)] if subject.card.encoder else []),
        ("Outcome", listed((f"“{name}”" for name in subject.classes), joint="or")),
    ]
    if len(subject.classes) == 2 and model["threshold"] is not None:
        rule = f"Flags “{subject.classes[1]}” from an output of {model['threshold']:.3g}, where no input is absent."
        facts.append(("Threshold", rule))
    return [
        *facts,
        ("Patients judged", judged),
        ("Data period", subject.period or NOT_STATED.capitalize()),
        ("Audit", f"{subject.audited_on}, FusionLens {__version__}, seed {subject.seed}"),
    ]


def _figures(summary: dict[str, Any]) -> list[tuple[str, str]]:
    model = summary["model"]
    calibration = summary.get("calibration") or {}
    figures = [(title, metric_text(key, *triple(model, key))) for key, title in _RATES.items() if _has(model, key)]
    figures += [
        (title, estimate(*triple(calibration, key))) for key, title in _CALIBRATION.items() if _has(calibration, key)
    ]
    if _has(model, "net_benefit"):
        figures.append(("Net benefit", estimate(*triple(model, "net_benefit"), digits=3)))
    return figures


def _has(section: dict[str, Any], key: str) -> bool:
    return all(section.get(key + end) is not None for end in ("", "_low", "_high"))


def _setting_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str).replace('"', "")


def _table(lines: list[tuple[str, str]], *headings: str) -> Table:
    return Table(pd.DataFrame(lines, columns=headings))
