"""Rows that a user brings to a simulated study, to be scored, evaluated or trained on."""

from pathlib import Path

from fusionlens.cohort import SourceRows
from fusionlens.sources import table
from fusionlens.study import Study
from fusionlens.study.schema import DataSettings


def table_study(study: Study, classes: tuple[str, str]) -> Study:
    """`study`, read from a table with a column for each input. Its `label` is 0 or 1, or the name of a class."""
    label = {"negative": ["0", classes[0]], "positive": ["1", classes[1]], "names": classes}
    reading = study.data.model_dump(include={"table", "sheet", "decimal"})
    return study.model_copy(update={"data": DataSettings.model_validate({"kind": "table", "label": label, **reading})})


def read_rows(study: Study, classes: tuple[str, str], work: Path, *, labelled: bool) -> SourceRows:
    return table.index(table_study(study, classes), work, labelled=labelled)
