"""A table of scores in a few findings, and the shareable account of a scoring run."""

import pandas as pd

from fusionlens import privacy
from fusionlens.report import Block, Chapter, Finding, Note, Table
from fusionlens.report.wording import listed
from fusionlens.scoring.cards import counted

LOW = 0.7  # the reliability under which a prediction is in doubt


def overview_chapter(scores: pd.DataFrame, classes: tuple[str, ...], notes: tuple[str, ...]) -> Chapter:
    """Aggregates only. A count that is withheld is None in the summary."""
    blocks: list[Block] = [*map(Note, notes)]
    if scores["patient"].nunique() < privacy.SMALLEST_GROUP:
        text = f"{counted(len(scores), 'row')} scored: too few patients to sum up here without pointing to one."
        return Chapter("New patients", blocks, [Finding("Scored", text)])

    absent_inputs = scores["missing"].str.split(", ").explode()
    lines = []
    for name in absent_inputs[absent_inputs != ""].value_counts().index:
        lacking = scores.index.isin(absent_inputs.index[absent_inputs == name])
        lines.append((name, _rows_text(lacking, scores, shareable=True)))
    if lines:
        blocks.append(Table(pd.DataFrame(lines, columns=["Input", "Lacking in"]), "Absent inputs."))

    summary = {
        "calls": {name: int((scores["prediction"] == name).sum()) for name in classes},
        "mean_reliability": scores["reliability"].mean(),
        "out_of_range": scores["out_of_range"].sum(),
        "problems": _shareable_count(scores["problem"] != "", scores),
        "incomplete": int((scores["missing"] != "").sum()) if _may_count_gaps(scores) else None,
    }
    return Chapter("New patients", blocks, score_findings(scores, shareable=True), {"scores": summary})


def score_findings(scores: pd.DataFrame, *, shareable: bool) -> list[Finding]:
    """The predictions, and what needs a second look. If `shareable`, small groups are not counted."""
    predictions = listed(f"{count:,} “{name}”" for name, count in scores["prediction"].value_counts().items())
    doubtful = (scores["reliability"] < LOW).sum()
    findings = [Finding("Calls", f"{predictions}. Reliability is under {LOW:.0%} for {doubtful:,} of them.")]

    if scores["out_of_range"].any():
        rows = counted(scores["out_of_range"].sum(), "row")
        text = f"{rows} unlike the patients that the model was checked on. Do not rely on such a call."
        findings.append(Finding("Out of range", text, warning="input"))

    faulty = scores["problem"] != ""
    if faulty.any():
        text = (
            f"{_rows_text(faulty, scores, shareable=shareable).capitalize()} with a problem, such as an unreadable "
            "image or an unseen category. What could not be read counts as absent."
        )
        findings.append(Finding("Problems", text, warning="input"))

    incomplete = scores["missing"] != ""
    if incomplete.any():
        exact = not shareable or _may_count_gaps(scores)
        text = f"{counted(incomplete.sum(), 'row') if exact else 'Some rows'} with an input absent"
        helped = scores["next_tests"] != ""
        if not shareable or (exact and privacy.may_count(helped[incomplete], scores["patient"][incomplete])):
            text += f"; a further test may help {helped.sum():,}"
        findings.append(Finding("Absent inputs", text + "."))
    return findings


def _may_count_gaps(scores: pd.DataFrame) -> bool:
    """Whether the incomplete rows may be counted. Less each input's count, their number would give any rare pattern."""
    return not scores.groupby("missing")["patient"].nunique().map(privacy.is_small).any()


def _shareable_count(members: privacy.Column, scores: pd.DataFrame) -> int | None:
    return int(members.sum()) if privacy.may_count(members, scores["patient"]) else None


def _rows_text(members: privacy.Column, scores: pd.DataFrame, *, shareable: bool) -> str:
    return privacy.rows_text(members, scores["patient"]) if shareable else counted(int(members.sum()), "row")
