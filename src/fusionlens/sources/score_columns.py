"""Columns that hold a model's predictions, or scores to compare it with. No model takes them as inputs."""

from copy import copy
from dataclasses import replace
from pathlib import Path

import pandas as pd

from fusionlens.cohort import FlowStep, SourceRows
from fusionlens.errors import InputError
from fusionlens.inputs import Input
from fusionlens.inputs.number import NumberInput
from fusionlens.sources.table_files import CellTable
from fusionlens.study import Study
from fusionlens.study.own_model import PredictionScale

NO_PREDICTION = "No prediction"  # the rule in a cohort's flow
_PERCENT = r"\s*[%\uff05]$"
_ROUNDING = 1e-6  # by which a probability may pass 0 or 1


class ScoreColumn(NumberInput):
    """Has a source read a column as it reads an input's. `scale` is None for a score that may be on any."""

    scale: PredictionScale | None = None

    def read(self, name: str, table: CellTable, folder: Path) -> dict[str, pd.Series]:
        (column,) = self.source_columns(name)
        return {name: read_predictions(table, column, self.scale) if self.scale else read_scores(table, column)[0]}


def read_scores(table: CellTable, column: str) -> tuple[pd.Series, bool]:
    """A column's numbers, with 35% as 0.35, and whether they were written as percentages."""
    cells = table.cells[column]
    if pd.api.types.is_numeric_dtype(cells):
        return table.measurements(column), False
    text = table.text(column)
    has_sign = text.str.contains(_PERCENT, na=False)
    bare = copy(table)
    bare.cells = table.cells.assign(**{column: cells.mask(has_sign, text.str.replace(_PERCENT, "", regex=True))})
    numbers = bare.measurements(column)
    if not has_sign.any():
        return numbers, False
    table.reject(~has_sign & (numbers.fillna(0) != 0), f"no % in {column!r}, where other rows have one", column)
    return (numbers / 100).round(15), True


def read_predictions(table: CellTable, column: str, scale: PredictionScale) -> pd.Series:
    """A column of predictions as probabilities, or as they are if `scale` is "logits". A gap is NaN.

    Raises:
        InputError: if a cell is no number, or does not fit `scale`.
    """
    numbers, were_percentages = read_scores(table, column)
    if scale == "logits":
        if were_percentages:
            raise InputError(f"`output` is logits, but {column!r} in {table.path} holds percentages.")
        return numbers
    if scale == "percent" and not were_percentages:
        numbers = (numbers / 100).round(15)
    outside = (numbers < -_ROUNDING) | (numbers > 1 + _ROUNDING)
    cause = (
        f"a value in {column!r} outside 0 to 1. Set `output` to percent if these are percentages, or to logits if they "
        'are log-odds. A score of points is no risk: compare with it through `against`. A code for "not known" must '
        "be empty, or listed under a study's `data.absent`"
    )
    if scale == "percent" or were_percentages:
        cause = f"a value in {column!r} outside 0 to 100%"
    table.reject(outside, cause, column)
    return numbers.mask(outside).clip(0, 1)


def with_score_columns(study: Study, *, against: bool) -> Study:
    """The study for its source to read: its predictions count as inputs, and with `against` its other scores too."""
    columns: dict[str, Input] = {}
    if predictions := study.predictions:
        for field, column in predictions.fields.items():
            columns[field] = ScoreColumn(kind="number", column=column, scale=predictions.scale)
    for name, field in study.against_fields.items():
        if against and field not in study.inputs:
            spellings = study.inputs[name].column_names(name) if name in study.inputs else name
            columns[field] = ScoreColumn(kind="number", column=spellings)
    return study.model_copy(update={"inputs": study.inputs | columns})


def without_score_columns(rows: SourceRows, study: Study) -> SourceRows:
    """What a source read for `with_score_columns`, with the study's own inputs, and only the rows with a prediction."""
    rows = replace(rows, inputs={name: spec for name, spec in rows.inputs.items() if not isinstance(spec, ScoreColumn)})
    if study.predictions is None:
        return rows
    lacking = rows.table[list(study.predictions.fields)].isna().any(axis=1)
    if not lacking.any():
        return rows
    step = FlowStep(NO_PREDICTION, int(lacking.sum()), int((~lacking).sum()), rows.table["patient"][lacking].nunique())
    return replace(rows, table=rows.table[~lacking].reset_index(drop=True), flow=(*rows.flow, step))
