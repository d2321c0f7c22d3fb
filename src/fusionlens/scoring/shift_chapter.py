"""The chapter that compares a scored batch with the training patients."""

import pandas as pd

from fusionlens.report import Block, Chapter, Details, Finding, Table, Text
from fusionlens.report.wording import cells, listed
from fusionlens.scoring.shifts import WHOLESALE

_TITLE = "Inputs against training"
_TOPIC = "Shifted inputs"
_MOST_WARNINGS = 4  # each on one input; a further one names the rest
_MOST_NAMED = 3
_ADVICE = {
    "input": "Check the export before using these risks.",
    "drift": "Check its unit and its column, or whether the patients have changed, before using these risks.",
}


def shift_chapter(shifts: pd.DataFrame | None) -> Chapter:
    """`shifts` are as from `batch_shifts`."""
    if shifts is None:
        text = (
            "This model was stored without its inputs' usual values, so a wrong unit, column or picture can pass "
            "unseen. Audit it again to have them checked."
        )
        return Chapter(_TITLE, [], [Finding(_TOPIC, text, unsettled=True)], {"drift": None})

    shifts = _worst_first(shifts)
    explanation = (
        f"An input has shifted if a share of its values moved by over {100 * WHOLESALE:.0f} points, and surely by over "
        f"{50 * WHOLESALE:.0f}. Two columns that were swapped pass if their values are much alike."
    )
    blocks: list[Block] = [Text(explanation)]
    if shifts["shifted"].any():
        blocks.append(_table(shifts[shifts["shifted"]]))
    if not shifts["shifted"].all():
        blocks.append(Details("Inputs that have not clearly shifted", [_table(shifts[~shifts["shifted"]])]))
    summary = {"drift": {"shifted": list(shifts.index[shifts["shifted"]]), "moved": shifts["shift"].to_dict()}}
    return Chapter(_TITLE, blocks, shift_findings(shifts), summary)


def shift_findings(shifts: pd.DataFrame) -> list[Finding]:
    """A warning for each input that has shifted; or else one finding, on whether a shift is ruled out."""
    shifted = _worst_first(shifts[shifts["shifted"]])
    findings = [
        Finding(_TOPIC, f"In {name}, {line['text']}. {_ADVICE[line['kind']]}", warning=line["kind"], about=str(name))
        for name, line in shifted.head(_MOST_WARNINGS).iterrows()
    ]
    if len(others := shifted[_MOST_WARNINGS:]):
        text = f"Also shifted: {_some(others.index)}."
        findings.append(Finding(_TOPIC, text, warning=others["kind"].iloc[0], about=others.index[0]))
    if findings:
        return findings
    unsure = shifts.index[~shifts["ruled_out"]]
    if unsure.empty:
        return [Finding(_TOPIC, "No input has shifted wholesale from the training patients.")]
    which = "any input" if len(unsure) == len(shifts) else _some(unsure)
    text = f"No input has clearly shifted, but there are too few patients to rule that out for {which}."
    return [Finding(_TOPIC, text, unsettled=True)]


def _worst_first(shifts: pd.DataFrame) -> pd.DataFrame:
    return shifts.sort_values("shift", key=abs, ascending=False, kind="stable")


def _some(names: pd.Index) -> str:
    if len(names) <= _MOST_NAMED + 1:
        return listed(names)
    return listed([*names[:_MOST_NAMED], f"{len(names) - _MOST_NAMED} other inputs"])


def _table(shifts: pd.DataFrame) -> Table:
    points = 100 * shifts[["shift", "shift_low", "shift_high"]]
    frame = pd.DataFrame(
        {
            "Input": shifts.index,
            "What moved most": shifts["what"],
            "Training": shifts["before"].map(_share_text),
            "This batch": shifts["after"].map(_share_text),
            "Change, in points": cells(points, "shift", 0),
        }
    )
    caption = (
        "Shares, and their change with its 95% interval. A share that would count a few patients is withheld, and its "
        "change is the least that it can be."
    )
    return Table(frame, caption)


def _share_text(share: float) -> str:
    return "withheld" if pd.isna(share) else f"{share:.0%}"
