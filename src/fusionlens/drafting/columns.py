"""Tell what one column holds, and whether a model may take it."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.cohort.suspects import codes_among
from fusionlens.dates import DateReadings
from fusionlens.drafting import names
from fusionlens.drafting.files import names_files
from fusionlens.drafting.whole_table import WholeTable
from fusionlens.inputs.category import MAX_CATEGORIES
from fusionlens.inputs.number_format import DecimalMark
from fusionlens.sources.table_files.number_text import Readings
from fusionlens.sources.table_files.words import NO_NUMBER, NOT_KNOWN
from fusionlens.spelling import fold

Content = Literal["number", "category", "text", "date", "identifier", "unusable"]

NO_FILES = "It names files that were not found. Give their folder with --images."
STRAY_CELLS = "Some cells are no numbers"
FEW_VALUES = 20  # up to which numbers may be codes, and an id may be that of a site
_GLANCE = 300  # distinct cells, by which a column is told
_MOSTLY = 0.9
_LONGEST_DATE = 48  # characters, with a weekday, a time and a zone
_NO_NUMBER = frozenset(NO_NUMBER)
_PROSE = 3  # words in an average cell of free text
_SENTENCES = 10  # words in an average cell, past which it is a note although many patients share it
_PLAIN_NUMBER = r"-?\d+(\.\d+)?(e[+-]?\d+)?"
_WITH_THOUSANDS = r"-?[1-9]\d{0,2}\.\d{3}"  # or with three decimals
_USUAL_CODES = (-9999, -999, -99, -9, -1, 99, 999, 9999)


@dataclass(frozen=True, eq=False)
class Column:
    """What a column holds.

    Attributes:
        values: for a number or a category, as a run would read them with `settings`.
        settings: those of an input that takes it, other than its kind and column.
        remark: what was assumed, if anything.
        reason: why it is left out; empty if it is not.
        decimal: the mark of its numbers, if some could be read in two ways.
    """

    name: str
    content: Content
    values: pd.Series = field(default_factory=pd.Series)
    settings: dict[str, Any] = field(default_factory=dict)
    remark: str = ""
    reason: str = ""
    decimal: DecimalMark | None = None

    def left_out(self, reason: str) -> "Column":
        return replace(self, reason=reason)


def examine(table: WholeTable, name: str, labelled: np.ndarray) -> Column:
    """What the column `name` holds. `labelled` marks the rows that have a label."""
    text = table.cells.text(name).rename(name)
    recorded = text.notna().to_numpy()
    if not recorded.any():
        return Column(name, "unusable", reason="It is empty.")
    if names.says(name, names.PERSONAL) and not _is_yes_or_no(text):
        return Column(name, "identifier", reason="It identifies a person.")
    distinct = pd.Series(text.array[recorded].unique())
    some = distinct.array[:_GLANCE].tolist()
    if names_files(some):
        return Column(name, "identifier", reason=NO_FILES)
    if names.says(name, names.IDENTIFIER) and len(distinct) > min(FEW_VALUES, recorded.sum() / 2):
        return Column(name, "identifier", reason="It is an identifier.")

    is_plain = distinct.str.fullmatch(_PLAIN_NUMBER).to_numpy(bool)
    if _holds_dates(name, some, plain=bool(is_plain.mean() > _MOSTLY)):
        return Column(name, "date", reason="It is a date.")
    column = _as_numbers(table, text, distinct, is_plain) or _as_words(table, text)
    if column.reason or column.content == "text":
        return column
    return _if_informative(table, column, labelled)


def _is_yes_or_no(text: pd.Series) -> bool:
    return text.nunique() == 2 and text.value_counts().min() >= privacy.SMALLEST_GROUP


def _holds_dates(name: str, distinct: list[str], *, plain: bool) -> bool:
    """Plain numbers are dates only as 20240131, or as a spreadsheet's count of days under a name that says so."""
    if plain:
        shape = r"\d{5}(\.\d+)?|\d{7,8}|\d{14}" if names.says(name, names.DATE) else r"(19|2\d)\d\d[01]\d[0-3]\d"
    else:
        shape = r".*(\d[-/.年]\d\d?[-/.月]\d|\d{4}[-/]\d\d|\d[-/ .,]*[A-Za-z]{3}|[A-Za-z]{3}[-/ .,]*\d).*"
    cells = [cell for cell in distinct if cell.lower() not in _NO_NUMBER]
    fits = re.compile(shape).fullmatch
    if sum(len(cell) <= _LONGEST_DATE and bool(fits(cell)) for cell in cells) <= _MOSTLY * len(cells):
        return False
    readings = DateReadings.of(cells)
    return bool((readings.certain.notna() | readings.by_order.notna().any(axis=1) | readings.blank).mean() > _MOSTLY)


def _as_numbers(table: WholeTable, text: pd.Series, distinct: pd.Series, is_plain: np.ndarray) -> Column | None:
    """The column as numbers; None if it holds words."""
    name = str(text.name)
    words: list[str] = []
    decimal = None
    if is_plain.all() and not _may_have_thousands(distinct):  # most columns, and far quicker
        values = text.astype(np.float64)
    else:
        readings = Readings.of(distinct)
        strays = distinct[readings.unreadable]
        is_stray = text.isin(strays)
        has_digits = readings.numbers.notna() & distinct.str.contains(r"\d")
        if text.isin(distinct[has_digits]).sum() <= is_stray.sum() or (len(strays) and len(distinct) <= FEW_VALUES):
            return None
        folded = text[is_stray].map({cell: fold(cell) for cell in strays})
        common = privacy.common_values(folded, table.owners[is_stray]).index
        if len(rare := folded.index[~folded.isin(common)]):
            reason = f"{STRAY_CELLS}, the first in row {rare[0]}. Mend them, or list them under `absent`."
            return Column(name, "number", reason=reason)
        words = list(text[is_stray].groupby(folded).first())
        values = table.cells.without(words, [name]).measurements(name)
        decimal = table.cells.measured[name].format.decimal if readings.unclear.any() else None

    if _numbers_rows(table, name, values, distinct):
        return Column(name, "identifier", reason="It numbers rows, cases or patients.")
    codes = _codes(table, values)
    if codes:
        values = values.mask(values.isin(codes))
    settings: dict[str, Any] = {"absent": [*words, *codes]} if words or codes else {}
    remark = 'Check that `absent` means "not known".' if settings else ""
    count = values.nunique()
    is_coded = names.says(name, names.CODED) or names.says(name, names.SEX) or names.says(name, names.IDENTIFIER)
    if is_coded and 1 < count <= FEW_VALUES and is_plain.all():
        return Column(name, "category", text.where(values.notna()), settings, remark)
    if unit := names.unit_in(name)[1]:
        settings["unit"] = unit
    if count == 1:
        settings["mark_absent"] = True
    elif count > FEW_VALUES and _is_skewed(values.dropna().to_numpy()):
        settings["scaling"] = "log"
    return Column(name, "number", values, settings, remark, decimal=decimal)


def _may_have_thousands(plain: pd.Series) -> bool:
    """Whether all the numbers with a point are like 1.234, so that the file must tell what they mean."""
    with_point = [cell for cell in plain.tolist() if "." in cell]
    return bool(with_point) and all(re.fullmatch(_WITH_THOUSANDS, cell) for cell in with_point)


def _numbers_rows(table: WholeTable, name: str, values: pd.Series, distinct: pd.Series) -> bool:
    """Whether whole numbers are ids: nearly one for each patient, and counted up, padded, long or named so."""
    recorded = ~np.isnan(values.to_numpy())
    numbers = pd.unique(values.to_numpy()[recorded])
    if len(numbers) <= FEW_VALUES or (numbers % 1).any() or numbers.min() < 0:
        return False
    if len(numbers) < _MOSTLY * privacy.group_size(recorded, table.patients) or not table.singles_out(values):
        return False
    digits = len(f"{numbers.min():.0f}")
    is_long = digits >= 7 or digits == len(f"{numbers.max():.0f}") == 6
    is_counted = (np.diff(numbers) > 0).mean() > _MOSTLY or np.ptp(numbers) < 1.2 * len(numbers)
    is_code = (is_long and (numbers % 10).any()) or distinct.str.match(r"0\d").any()
    is_named = names.says(name, names.NUMBERING) or names.says(name, names.PATIENT)
    return bool(is_counted or is_code or is_named) and not names.is_age_or_sex(name)


def _codes(table: WholeTable, values: pd.Series) -> list[float]:
    """The codes for "not known". One that few patients have is hidden among the usual ones that no patient has."""
    codes = codes_among(values.dropna().to_numpy())
    common = [code for code in codes if not table.is_small(values == code)]
    if not set(codes).difference(common).intersection(_USUAL_CODES):
        return common
    others = values[~values.isin(codes)]
    low, high = others.min(), others.max()
    margin = (high - low) / 2
    return sorted(
        {*common, *(code for code in _USUAL_CODES if code in codes or not low - margin <= code <= high + margin)}
    )


def _is_skewed(numbers: np.ndarray) -> bool:
    median, high = np.quantile(numbers, [0.5, 0.99])
    return bool(numbers.min() >= 0 and high > 10 * median > 0)


def _as_words(table: WholeTable, text: pd.Series) -> Column:
    name = str(text.name)
    cells = text.dropna()
    count = cells.nunique()
    some = pd.Series(cells[: 10 * _GLANCE].unique(), dtype="str")
    words = some.str.count(r"[^\W\d]{2,}|[\u3040-\u9fff]").mean()
    is_from_template = count > FEW_VALUES and words > _SENTENCES
    if count <= 4 * MAX_CATEGORIES and not is_from_template:  # which may be several spellings of each
        values = table.cells.categories(name)
        common = privacy.common_values(values, table.patients).index
        codes = [value for value in common if fold(value) in NOT_KNOWN or re.fullmatch(r"-9+|999+", value)]
        values = values.mask(values.isin(codes))
        if values.nunique() <= MAX_CATEGORIES and values.isin(common).sum() >= values.count() / 2:
            return Column(name, "category", values, {"absent": codes} if codes else {})

    if words > _PROSE and not some.str.contains(r"^\S+$").all():
        return Column(name, "text")
    if some.str.fullmatch(r"[<>~]?-?[\d.,]+ ?([%°/]?[^\W\d_]{0,6}(/\w+)?|/ ?\d+)").mean() > _MOSTLY:
        return Column(name, "unusable", reason="Its numbers come with units or in pairs. Keep one bare number a cell.")
    if count > privacy.group_size(text.notna(), table.patients) / 2 and count > FEW_VALUES:
        return Column(name, "identifier", reason="Nearly every patient has another value, as with a name or an id.")
    return Column(name, "unusable", reason="Its values are too many, or too rare, to be categories. Group them.")


def _if_informative(table: WholeTable, column: Column, labelled: np.ndarray) -> Column:
    """Leave out a column from which nothing could be learnt."""
    recorded = column.values.notna().to_numpy()
    if table.is_small(recorded & labelled):
        advice = "" if table.is_small(recorded) else " If it stands on their other rows, see `data.per_patient`."
        return column.left_out(f"It is recorded for {privacy.FEW} patients with a label.{advice}")
    levels = pd.factorize(column.values, use_na_sentinel=False)[0]
    counted = labelled if column.settings.get("mark_absent") else labelled & recorded
    differs = counted & (levels != np.bincount(levels[counted]).argmax())
    if not table.is_small(differs):
        return column
    if not differs.any() and not table.is_small(labelled & ~recorded):
        return Column(column.name, "unusable", reason='It has only one value. If an empty cell means "no", say so.')
    return Column(column.name, "unusable", reason="It is the same for all, or nearly all, patients.")
