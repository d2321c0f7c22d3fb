"""The performance chapter's tables of thresholds, and what it says of a target."""

from collections.abc import Iterable, Mapping
from math import inf, isnan
from typing import Any

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.auditing.formats import metric_text
from fusionlens.performance.discrimination import Performance
from fusionlens.performance.threshold_table import ONE_HELPED_IN, as_cells
from fusionlens.report.blocks import Block, Details, Finding, Note, Table, Text
from fusionlens.report.wording import estimate, percent, triple
from fusionlens.stats.operating_point import OperatingPoint

CLEAR_MISS = 0.02  # by which a whole interval must miss a target, for a warning
HEADINGS = {
    "auroc": "AUROC (0.5 is chance, 1 is perfect)",
    "flag_rate": "Flagged",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "needed_to_evaluate": "Number needed to evaluate",
    "needed_to_treat": "Number needed to treat",
    "lr_positive": "Likelihood ratio, flagged",
    "lr_negative": "Likelihood ratio, not flagged",
    "net_benefit": "Net benefit",
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "majority": "Accuracy of always predicting the commonest class",
    "f1": "F1",
    "f_half": "F0.5",
    "f2": "F2",
}
_DIGITS = {"needed_to_evaluate": 1, "needed_to_treat": 1, "lr_positive": 1, "lr_negative": 2, "net_benefit": 3}
_DIGITS |= {"f1": 2, "f_half": 2, "f2": 2}
_MAIN = ("flag_rate", "sensitivity", "specificity", "ppv", "npv")
_FURTHER = (
    ("needed_to_evaluate", "needed_to_treat", "lr_positive", "lr_negative", "net_benefit"),
    ("accuracy", "f1", "f_half", "f2"),
)
_COUNTS = {
    "true_positives": "Cases flagged",
    "false_negatives": "Cases missed",
    "false_positives": "Others flagged",
    "true_negatives": "Others cleared",
}
_SHOWN_SENSITIVITIES = (0.97, 0.9, 0.75, 0.5, 0.25)
_STATED = "_at_prevalence"


def measures_table(performance: Performance, caption: str) -> Table:
    """Every measure of the model at its own threshold."""
    metrics = performance.metrics
    lines = [(HEADINGS[name], _text(name, *metrics[name])) for name in HEADINGS if name in metrics]
    for name in HEADINGS:
        if name + _STATED in metrics:
            heading = f"{HEADINGS[name]} at a prevalence of {risk_text(performance.prevalence or 0)}"
            lines.append((heading, _text(name, *metrics[name + _STATED])))
    return Table(pd.DataFrame(lines, columns=["Measure", "On the judged patients"]), caption)


def threshold_blocks(performance: Performance) -> list[Block]:
    """The threshold in use beside a few others, and then all of them by every measure."""
    table = performance.thresholds
    if table is None or table.empty:
        return []
    nearest = {int(np.abs(table["sensitivity"] - wanted).argmin()) for wanted in _SHOWN_SENSITIVITIES}
    in_use = as_cells(performance.metrics) | {"threshold": performance.threshold}
    lines = [in_use, *table.iloc[sorted(nearest)].to_dict("records")]
    short = _frame(lines, _MAIN)
    short.loc[0, "Threshold"] += ", in use"
    caption = (
        "A patient is flagged when the model's own output reaches the threshold. PPV is the share of the flagged who "
        "are cases, and NPV the share of the rest who are not."
    )
    if performance.operating_point and performance.operating_point.is_fitted:
        caption = f"In the first line, each patient has the threshold of their own fold and gaps, if any. {caption}"
    stated = ""
    if performance.prevalence is not None:
        stated = f" are at the stated prevalence of {risk_text(performance.prevalence)}."
        caption += f" Those two and the share flagged{stated}"
    every_line = table.to_dict("records")
    counts = table[list(_COUNTS)].rename(columns=_COUNTS)
    counts.insert(0, "Threshold", table["threshold"].map(risk_text))
    numbers = (
        "The number needed to evaluate is the flags for each case found. The number needed to treat supposes that "
        f"treatment helps one case in {ONE_HELPED_IN}."
    )
    if stated:
        numbers += f" Both, and net benefit,{stated}"
    details: list[Block] = [
        Text("Each of these thresholds is the same for every patient, whichever inputs they lack."),
        Table(_frame(every_line, _MAIN)),
        Table(_frame(every_line, _FURTHER[0]), numbers),
        Table(_frame(every_line, _FURTHER[1])),
        Table(counts),
    ]
    return [
        Table(short, caption),
        *_better_line(performance, table),
        Details("Every threshold, by every measure", details),
    ]


def _better_line(performance: Performance, table: pd.DataFrame) -> list[Block]:
    """A note if one threshold for everyone finds as many cases as those in use, with clearly fewer false alarms."""
    metrics = performance.metrics
    better = table[
        (table["sensitivity"] >= metrics["sensitivity"][0]) & (table["specificity_low"] > metrics["specificity"][2])
    ]
    if better.empty:
        return []
    line = better.loc[better["specificity"].idxmax()]
    text = (
        f"One threshold of {risk_text(line['threshold'])} for everyone would find as many cases, with a specificity of "
        f"{percent(*triple(line, 'specificity'))} in place of {percent(*metrics['specificity'])}. But it may find far "
        "fewer among patients who lack an input, who otherwise get a threshold of their own. To use it, set the "
        f"operating point to a risk of {line['threshold']:g}."
    )
    return [Note(text)]


def idle_threshold_findings(performance: Performance) -> list[Finding]:
    """A warning if a model with two classes flags everybody or nobody, however well its output ranks them."""
    unflagged, *flagged = performance.confusion.sum(0)
    if len(flagged) > 1 or (unflagged and flagged[0]):
        return []
    whom = "nobody" if unflagged else "everybody"
    text = (
        f"At its threshold of {risk_text(performance.threshold)}, the model flags {whom}, so it changes no decision. "
        "Choose another operating point."
    )
    return [Finding("Threshold", text, warning="no_added_value", about="operating_point")]


def misses_target(point: OperatingPoint, measured: tuple[float, float, float]) -> bool:
    """Whether the whole interval of the `measured` rate misses the target, and by enough to matter."""
    _, low, high = measured
    shortfall = low - point.target if point.kind == "flag_rate" else point.target - high
    return point.is_rate and shortfall > CLEAR_MISS


def target_findings(performance: Performance) -> list[Finding]:
    """How sure it is that the target is met on new patients; a warning if the judged ones clearly miss it."""
    point, assurance = performance.operating_point, performance.assurance
    if point is None or assurance is None:
        return []
    rate = point.kind.replace("_", " ")
    value, low, high = performance.metrics[point.kind]
    if misses_target(point, (value, low, high)):
        text = (
            f"The threshold was set for {point}, but gives {percent(value, low, high)} on the judged patients. "
            "The validation patients were too few, or unlike them."
        )
        return [Finding("Threshold", text, warning="miscalibrated", about="operating_point")]
    whom = "cases" if point.kind == "sensitivity" else "patients"
    text = (
        f"The threshold was set for {point}, on {privacy.count_text(assurance.patients)} validation {whom}. On new "
        f"patients like them, expect a {rate} of {percent(*assurance.expected)}: "
        f"the chance of meeting the target is {_chance(assurance.chance)}."
    )
    if assurance.safe_target is None:
        text += f" To be 95% sure, at least {assurance.patients_for_safe:,} validation {whom} are needed."
    elif assurance.chance < 0.95:
        text += f" To be 95% sure, set the target to {risk_text(assurance.safe_target)}."
    if privacy.is_small(assurance.patients):  # the figures would give their number away
        text = f"The threshold was set for {point}, on {privacy.FEW} validation {whom}: too few to rely on."
    return [Finding("Threshold", text, minor=True)]


def target_summary(performance: Performance) -> dict[str, Any]:
    """The summary's `operating_point`; empty where the audit has none."""
    point, assurance = performance.operating_point, performance.assurance
    if point is None:
        return {}
    summary: dict[str, Any] = {"kind": point.kind, "target": None if point.kind == "balanced" else point.target}
    if assurance and not privacy.is_small(assurance.patients):
        summary |= as_cells({"expected": assurance.expected})
        summary |= {"chance_met": assurance.chance, "safe_target": assurance.safe_target}
    return {"operating_point": summary}


def risk_text(risk: float) -> str:
    """A threshold or a prevalence, to three digits.

    >>> risk_text(0.2), risk_text(0.04123), risk_text(0.99951)
    ('20%', '4.12%', '99.951%')
    """
    digits = 5 if 0.999 < risk < 1 else 3
    return np.format_float_positional(100 * risk, digits, fractional=False, trim="-") + "%"


def _chance(chance: float) -> str:
    if 0.01 <= chance <= 0.99:
        return f"{chance:.0%}"
    return "over 99%" if chance > 0.5 else "under 1%"


def _frame(lines: Iterable[Mapping[Any, Any]], names: tuple[str, ...]) -> pd.DataFrame:
    """The measures `names` of each line, at the stated prevalence where there is one."""
    rows = []
    for line in lines:
        shown = {name: name + _STATED if name + _STATED in line else name for name in names}
        cells = {HEADINGS[name]: _text(name, *triple(line, column)) for name, column in shown.items()}
        rows.append({"Threshold": risk_text(line["threshold"]), **cells})
    return pd.DataFrame(rows)


def _text(name: str, value: float, low: float, high: float) -> str:
    if name not in _DIGITS or isnan(value):
        return metric_text(name, value, low, high)
    if high == inf:
        return f"at least {low:.{_DIGITS[name]}f}"
    return estimate(value, low, high, _DIGITS[name])
