"""Who is in the cohort, and how they came to be."""

import numpy as np
import pandas as pd

from fusionlens.cohort import SPLITS, Cohort
from fusionlens.cohort.leaks import giveaways
from fusionlens.report.blocks import Block, Chapter, Details, Finding, Table, Text
from fusionlens.report.page import Report
from fusionlens.report.wording import measurement
from fusionlens.study import CategoryInput, NumberInput, Study

SHOWN_LEVELS = 8
SMALLEST_CELL = 5  # a category of fewer patients is not named, as it could point to them


def cohort_report(study: Study, cohort: Cohort, chapters: list[Chapter]) -> Report:
    subtitle = f"Study {study.name}: {len(cohort):,} rows of {cohort.table['patient'].nunique():,} patients."
    return Report(study.title or study.name, chapters, subtitle, cohort.simulated)


def cohort_chapter(cohort: Cohort, *, lead: bool = False) -> Chapter:
    """With `lead`, the cohort's size is a finding of its own."""
    table = cohort.table
    patients, counts = (
        table["patient"].nunique(),
        np.bincount(table["label"].to_numpy(int), minlength=len(cohort.classes)),
    )
    classes = ", ".join(f"{count:,} {name}" for name, count in zip(cohort.classes, counts, strict=True))
    findings = [Finding("Cohort", f"{len(table):,} rows of {patients:,} patients: {classes}.")] * lead
    leaks = giveaways(cohort)
    findings += [
        Finding("Possible leak", f"{text} Check that it is known before the label is.", True) for text in leaks.values()
    ]
    blocks: list[Block] = [Text(note) for note in cohort.notes]
    if cohort.flow:
        flow = pd.DataFrame(
            [(step.rule, step.removed, step.left) for step in cohort.flow],
            columns=["Rule", "Rows removed", "Rows left"],
        )
        blocks.append(Table(flow, "Cohort flow: how many rows each rule removed."))
    described = Table(characteristics(cohort), "Characteristics by split. Numbers are medians with their quartiles.")
    blocks.append(described if len(described.frame) <= 30 else Details("Characteristics by split", [described]))
    summary = {
        "rows": len(table),
        "patients": patients,
        "classes": dict(zip(cohort.classes, counts, strict=True)),
        "splits": table["split"].value_counts().sort_index().to_dict() if "split" in table else {},
        "flow": [vars(step) for step in cohort.flow],
        "possible_leaks": list(leaks),
    }
    return Chapter("Cohort", blocks, findings, {"cohort": summary})


def characteristics(cohort: Cohort) -> pd.DataFrame:
    table, missing = cohort.table, cohort.missing
    parts = {split: (table["split"] == split).to_numpy() for split in SPLITS if "split" in table}
    parts["all"] = np.ones(len(table), bool)

    def counted(name: str, chosen: np.ndarray | pd.Series) -> list[str]:
        hits = np.asarray(chosen)
        return [
            name,
            *(f"{hits[rows].sum():,} ({hits[rows].sum() / max(rows.sum(), 1):.0%})" for rows in parts.values()),
        ]

    lines = [
        ["Rows", *(f"{rows.sum():,}" for rows in parts.values())],
        ["Patients", *(f"{table.loc[rows, 'patient'].nunique():,}" for rows in parts.values())],
        *(counted(f"Label: {name}", table["label"] == k) for k, name in enumerate(cohort.classes)),
    ]
    for position, (name, spec) in enumerate(cohort.inputs.items()):
        if isinstance(spec, NumberInput):
            for field in spec.fields(name):
                title = f"{field} ({spec.unit})" if spec.unit else field
                lines.append([title, *(_quartiles(table.loc[rows, field]) for rows in parts.values())])
        elif isinstance(spec, CategoryInput):
            sizes = table.groupby(name)["patient"].nunique().sort_values(ascending=False, kind="stable")
            shown = sizes.index[sizes >= SMALLEST_CELL][:SHOWN_LEVELS]
            lines += [counted(f"{name}: {level}", table[name] == level) for level in shown]
            if len(shown) < len(sizes):
                lines.append(counted(f"{name}: rarer values", table[name].notna() & ~table[name].isin(shown)))
        if missing[:, position].any():
            lines.append(counted(f"{name}: absent", missing[:, position]))
    return pd.DataFrame(lines, columns=["", *(name.capitalize() for name in parts)])


def _quartiles(values: pd.Series) -> str:
    if values.count() < SMALLEST_CELL:
        return "too few"
    low, median, high = map(measurement, values.quantile([0.25, 0.5, 0.75]))
    return f"{median} ({low} to {high})"
