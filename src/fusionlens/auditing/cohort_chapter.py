"""Who is in the cohort, and how they came to be."""

import pandas as pd

from fusionlens import privacy
from fusionlens.auditing.characteristics import characteristics
from fusionlens.cohort import Cohort
from fusionlens.cohort.flow import flow_lines
from fusionlens.cohort.leaks import giveaways
from fusionlens.cohort.suspects import likely_codes, scarce_inputs
from fusionlens.report import Block, Chapter, Details, Finding, Report, Table, Text
from fusionlens.report.blocks import WarningKind
from fusionlens.report.wording import listed
from fusionlens.study import Study

_MOST_UNFOLDED = 30  # lines of the table of characteristics
_MOST_WARNINGS = 3  # of one topic, on the first screen
_MOST_NAMED = 8  # in one warning


def cohort_report(study: Study, cohort: Cohort, chapters: list[Chapter]) -> Report:
    """A report of `chapters`, under the study's title and the cohort's size."""
    subtitle = f"Study {study.name}: {len(cohort):,} rows of {cohort.table['patient'].nunique():,} patients."
    return Report(study.title or study.name, chapters, subtitle, cohort.simulated)


def cohort_chapter(cohort: Cohort, *, lead: bool = False) -> Chapter:
    """With `lead`, the cohort's size is a finding of its own."""
    table = cohort.table
    patients = table["patient"].nunique()
    class_counts = _class_counts(cohort)
    leaks = giveaways(cohort)
    flow = flow_lines(cohort.flow)

    findings = []
    if lead:
        findings.append(Finding("Cohort", f"{len(table):,} rows of {patients:,} patients: {_spelt(class_counts)}."))
    reasons = {name: f"{reason} Check that it is known before the label is." for name, reason in leaks.items()}
    findings += _warnings("Possible leak", "leak", reasons)
    codes = likely_codes(table, cohort.inputs)
    scarce = scarce_inputs(cohort)
    findings += [*_warnings("Likely code", "input", codes), *_warnings("Absent input", "input", scarce)]

    remarks = dict.fromkeys([*cohort.notes, *reasons.values(), *codes.values(), *scarce.values()])
    blocks: list[Block] = [Text(remark) for remark in remarks if all(remark != shown.text for shown in findings)]
    if flow:
        lines = [(line.rule, line.removed_text, line.left_text) for line in flow]
        frame = pd.DataFrame(lines, columns=["Rule", "Rows removed", "Rows left"])
        blocks.append(Table(frame, "Cohort flow: how many rows each rule removed."))
    caption = (
        f"Characteristics by split. Numbers are medians with their quartiles. A value of {privacy.FEW} patients is "
        "pooled, and a count that would give so few away is withheld."
    )
    described = Table(characteristics(cohort), caption)
    if len(described.frame) <= _MOST_UNFOLDED:
        blocks.append(described)
    else:
        blocks.append(Details("Characteristics by split", [described]))

    summary = {
        "rows": len(table),
        "patients": patients,
        "classes": class_counts,
        "splits": table["split"].value_counts().sort_index().to_dict() if "split" in table else {},
        "flow": [{"rule": line.rule, "removed": line.removed, "left": line.left} for line in flow],
        "possible_leaks": list(leaks),
        "likely_codes": list(codes),
        "scarce_inputs": list(scarce),
    }
    return Chapter("Cohort", blocks, findings, {"cohort": summary})


def _warnings(topic: str, kind: WarningKind, sentences: dict[str, str]) -> list[Finding]:
    """A finding for each input's sentence, or one for all where they are many."""
    if len(sentences) <= _MOST_WARNINGS:
        return [Finding(topic, sentence, kind, name) for name, sentence in sentences.items()]
    first, *others = sentences
    names = listed(others) if len(others) <= _MOST_NAMED else f"{len(others)} other inputs: see the cohort"
    return [Finding(topic, f"{sentences[first]} The same goes for {names}.", kind, first)]


def _class_counts(cohort: Cohort) -> dict[str, int | None]:
    """The rows of each class; None where that count is withheld."""
    members = [cohort.table["label"] == label for label in range(len(cohort.classes))]
    hidden = privacy.hidden_groups([privacy.group_size(rows, cohort.table["patient"]) for rows in members])
    counts = [None if withheld else int(rows.sum()) for rows, withheld in zip(members, hidden, strict=True)]
    return dict(zip(cohort.classes, counts, strict=True))


def _spelt(class_counts: dict[str, int | None]) -> str:
    parts = [f"{count:,} {name}" for name, count in class_counts.items() if count is not None]
    if withheld := [name for name, count in class_counts.items() if count is None]:
        parts.append(f"{listed(withheld)} not counted apart, as one has {privacy.FEW} patients")
    return ", ".join(parts)
