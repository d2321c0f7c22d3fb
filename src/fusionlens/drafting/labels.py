"""Work out the settings that read a column as a label."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fusionlens import privacy
from fusionlens.drafting.whole_table import WholeTable
from fusionlens.drafting.yaml_text import quoted
from fusionlens.errors import InputError
from fusionlens.sources.labels import MAX_CLASSES, Label, value_key
from fusionlens.sources.table_files.words import ABSENT, NOT_KNOWN
from fusionlens.study.loading import checked

_SEPARATORS = "|;,+/"
_FEWEST_OF_A_CLASS = 5  # patients, so that every split has one
_NO_LABEL = {value_key(word) for word in (*ABSENT, *NOT_KNOWN)}
_UNCERTAIN = re.compile(r"-\d+|99+|uncertain|unclear|equivocal|indeterminate|inconclusive|maybe|possible")
_HEALTHY = re.compile(r"(no|non|not|neg)\b.*|0|none|nofindings?|normal|benign|healthy|control|alive|survived|absent")
_ILL = re.compile(r"1|malig\w*|cancer|abnormal|dead|died|deceased|expired|present|case|sick|disease")


@dataclass(frozen=True, eq=False)
class Outcome:
    """One label of a drafted study.

    Attributes:
        name: its key under `data.labels`.
        settings: as a study file has them.
        remark: what was assumed, if anything.
        classes: each row's class, as a position in `class_names`; NaN where it has none.
    """

    name: str
    settings: dict[str, Any]
    remark: str
    classes: pd.Series
    class_names: tuple[str, ...]

    @property
    def column(self) -> str:
        return str(self.settings["column"])


def draft_outcomes(table: WholeTable, column: str, positive: Sequence[str]) -> list[Outcome]:
    """The label that `column` gives; for lists without a `positive` value, one for each finding.

    Only the values of at least 11 patients, and those in `positive`, are named.

    Args:
        positive: the values that count as positive; none to work them out. An entry may list several between commas.

    Raises:
        InputError: if the column is no label, lacks a `positive` value, or has too few patients of a class.
    """
    cells = table.cells.written(column).rename(column)
    keys = cells.map({value: value_key(value) for value in cells.unique()})
    present = set(keys)
    positive = [
        part.strip() for entry in positive for part in ([entry] if value_key(entry) in present else entry.split(","))
    ]
    separator = _separator(cells[~keys.isin(_NO_LABEL)])
    if separator and not (positive and all(separator in value for value in positive)):
        return _of_lists(table, cells, column, separator, positive)
    settings, remark = _of_values(table, cells, keys, positive)
    return [_outcome(table, column, {"column": column} | settings, remark)]


def _outcome(table: WholeTable, name: str, settings: dict[str, Any], remark: str) -> Outcome:
    """Read the label as a run would."""
    label = checked(Label, settings, f"the label {name!r}")
    classes = label.read(table.cells, table.owners)
    sizes = table.owners.groupby(classes).nunique().reindex(range(len(label.class_names)), fill_value=0)
    if sizes.min() < _FEWEST_OF_A_CLASS:
        raise InputError(
            f"Too few patients are {label.class_names[sizes.argmin()]!r} in column {label.column!r} of {table.file}. "
            "A model is trained, tuned and judged on different patients, and each part needs every class."
        )
    return Outcome(name, settings, remark, classes, label.class_names)


def _common(table: WholeTable, values: pd.Series) -> dict[str, str]:
    """By key, a spelling of each value that may be named, the commonest first. `values` may repeat a row."""
    owners = table.owners[values.index].to_numpy()
    values = values.reset_index(drop=True)
    spellings = list(values.value_counts().index)
    keys = {value: value_key(value) for value in spellings}
    usual = {keys[value]: value for value in reversed(spellings)}
    return {key: usual[key] for key in privacy.common_values(values.map(keys), owners).index if key not in _NO_LABEL}


def _of_values(table: WholeTable, cells: pd.Series, keys: pd.Series, positive: list[str]) -> tuple[dict[str, Any], str]:
    """The settings, other than the column, for cells that hold one value each; and a remark."""
    present = set(keys) - _NO_LABEL
    common = _common(table, cells)
    asked = {value_key(value) for value in positive}
    uncertain = {key for key in present - asked if _UNCERTAIN.fullmatch(key)} if len(present) > 2 else set()
    answers = {key: value for key, value in common.items() if key not in uncertain}
    is_yes_or_no = {"0", "1"} <= present and answers.keys() <= {"0", "1"} and len(present - uncertain) < MAX_CLASSES
    is_yes_or_no &= keys.isin(["0", "1"]).sum() > 0.9 * keys.isin(present - uncertain).sum()
    settings: dict[str, Any] = {}
    remark = ""
    if len(present) == 1 and (keys == "").any() and (positive or present == {"1"} or common):
        settings = {"positive": positive or list(common.values()) or ["1"], "negative": _blanks(cells, keys)}
        remark = "An empty cell counts as negative."
    elif is_yes_or_no and asked <= {"1"}:
        answers = {"0": "0", "1": "1"}
    elif positive:
        settings = {"positive": positive}
        if negative := [value for key, value in answers.items() if key not in asked]:
            settings["negative"] = negative
    elif not 2 <= len(answers) <= MAX_CLASSES or keys.isin(answers).sum() < keys.isin(present).sum() / 2:
        raise InputError(
            f"Column {cells.name!r} of {table.file} is no label: it needs 2 to {MAX_CLASSES} values that most rows "
            f"have, each in at least {privacy.SMALLEST_GROUP} patients. Turn a measurement into classes first."
        )
    elif len(answers) == 2:
        negative_value, positive_value = _negative_first(answers)
        settings = {"positive": [positive_value], "negative": [negative_value]}
        remark = f"{quoted(positive_value)} counts as positive. --positive chooses otherwise."
    else:
        settings = {"classes": sorted(answers.values(), key=_in_natural_order)}
        remark = f"{len(answers)} classes. For two, with thresholds and net benefit, give --positive."

    if excluded := [value for key, value in common.items() if key in uncertain]:
        settings["exclude"] = excluded
        remark += " Rows with an uncertain value are left out."
    if present - common.keys() - answers.keys() - asked and len(present) > 1:
        settings["exclude_others"] = True
        remark += f" Rows with a value of {privacy.FEW} patients are left out, unless you list it."
    if "" not in settings.get("negative", ()) and not table.is_small(keys == ""):
        remark += ' Rows with an empty cell are left out. If they are negative, list "" under `negative`.'
    return settings, remark.strip()


def _blanks(cells: pd.Series, keys: pd.Series) -> list[str]:
    """An empty cell, and one spelling of each word such as NA that stands for it."""
    return list(cells[keys.isin([value_key(word) for word in ABSENT])].groupby(keys).first())


def _negative_first(answers: dict[str, str]) -> list[str]:
    """Two values by what they mean; or else the higher number, or the rarer word, last."""
    with suppress(ValueError):
        return sorted(answers.values(), key=float)

    def illness(value: str) -> int:
        return bool(_ILL.fullmatch(value_key(value))) - _is_healthy(value)

    return sorted(answers.values(), key=illness)


def _is_healthy(value: str) -> bool:
    return bool(_HEALTHY.fullmatch(value_key(value)) or _HEALTHY.fullmatch(value.lower().replace("_", " ")))


def _in_natural_order(value: str) -> tuple[bool, list[str]]:
    return not _is_healthy(value), [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", value)]


def _separator(cells: pd.Series) -> str | None:
    """The mark between the items of lists, if the cells are lists: most items then also occur in other cells."""
    distinct = pd.Series(cells.unique(), dtype="str")
    for mark in _SEPARATORS:
        has_mark = distinct.str.contains(mark, regex=False)
        if not has_mark.any() or distinct[has_mark].str.fullmatch(r"-?\d+,\d+").all():
            continue
        items = _items(distinct, mark)
        cells_with_item = items.map(items.value_counts())
        if (cells_with_item[has_mark[items.index]] > 1).mean() > 0.5:
            return mark
    return None


def _items(cells: pd.Series, separator: str) -> pd.Series:
    """A row for each item of each cell."""
    lists = Label(separator=separator, positive=("1",))
    return cells.map({cell: lists.items(cell) for cell in cells.unique()}).explode().dropna()


def _of_lists(table: WholeTable, cells: pd.Series, column: str, separator: str, positive: list[str]) -> list[Outcome]:
    common = list(_common(table, _items(cells, separator)).values())
    findings = [item for item in common if not _is_healthy(item)]
    settings: dict[str, Any] = {"column": column, "separator": separator}
    blank: dict[str, Any] = {}
    remark = ""
    if (cells == "").any() and len(findings) == len(common):  # nothing else says that there is no finding
        blank = {"negative": _blanks(cells, cells.map({cell: value_key(cell) for cell in cells.unique()}))}
        remark = "An empty cell counts as negative."
    if positive:
        return [_outcome(table, " or ".join(positive), settings | {"positive": positive} | blank, remark)]
    if not findings:
        raise InputError(f"No finding in column {column!r} of {table.file} has {privacy.SMALLEST_GROUP} patients.")
    return [_outcome(table, item, settings | {"positive": [item]} | blank, remark) for item in findings]
