"""Columns that may give the label away: by their values, by their gaps, or by being recorded after it."""

import numpy as np
import pandas as pd

from fusionlens.cohort import Cohort
from fusionlens.cohort.leaks import PURE, giveaways
from fusionlens.drafting import names
from fusionlens.drafting.columns import FEW_VALUES, Column
from fusionlens.drafting.labels import Outcome
from fusionlens.drafting.whole_table import WholeTable
from fusionlens.inputs import CategoryInput, Input, NumberInput, TextInput
from fusionlens.stats.ranks import placements

_MOST_ROWS = 20_000
_SUSPECT = 0.85  # the AUROC from which a column is put to the audit's own, slower test
_TELLING = 0.7  # the AUROC from which a column is a leak, if its name is that of a diagnosis or a treatment
_FEWEST_EXPECTED = 20  # rows of a class that a group lacks, so that chance cannot explain it
_LARGE_GAP, _LARGE_LEVEL = 0.1, 0.2  # shares of the rows
_SCARCE_IN_GAP, _SCARCE_IN_LEVEL = 0.05, 0.01  # of a class's rate in the other rows
_LARGE_PART = 1 / 3  # of the rows, which the classes that a group lacks must hold, if there are over two


class LeakSearch:
    """Tests columns against one outcome, on one row for each patient and class, so that the rows are independent."""

    def __init__(self, outcome: Outcome, table: WholeTable) -> None:
        self.table = table
        self.outcome = outcome
        cases = pd.DataFrame({"patient": table.patients, "label": outcome.classes.to_numpy()}).dropna()
        cases = cases.sample(frac=1, random_state=0).drop_duplicates()[:_MOST_ROWS]
        self.cases = cases.astype(int)
        self.labels = self.cases["label"].to_numpy()
        self.sizes = np.bincount(self.labels, minlength=len(outcome.class_names))

    def reason(self, column: Column) -> str:
        """Why a column of numbers or categories is a likely leak; empty if it is not."""
        values = column.values.iloc[self.cases.index]
        gaps = values.isna().to_numpy()
        for cells in (self.table.cells.cells[column.name], column.values):  # without, and with, codes for "not known"
            if reason := self.by_gaps(cells.isna().to_numpy()):
                return reason

        levels = pd.factorize(values, use_na_sentinel=False)[0]
        is_measured = column.content == "number" and levels.max() >= FEW_VALUES
        if is_measured:  # only a value that very many share can matter, such as a dose of 0
            levels = np.where(gaps, 2, levels == np.bincount(levels).argmax())
        classes = len(self.sizes)
        counts = np.bincount(levels * classes + self.labels, minlength=(levels.max() + 1) * classes)
        counts = counts.reshape(-1, classes)
        area = self._largest_area(column, values, levels, counts)

        has_pure_level = ((counts > PURE * counts.sum(1, keepdims=True)) & (self.sizes < PURE * len(levels))).any()
        if (area > _SUSPECT or has_pure_level) and self._gives_away(column, values):
            return f"A likely leak: by itself it nearly gives {self._label} away."
        if not is_measured and not names.is_age_or_sex(column.name):
            for in_level in counts:
                if lacking := self._lacking(in_level, _LARGE_LEVEL, _SCARCE_IN_LEVEL):
                    return f"A likely leak: where it has one of its values, hardly any row is {lacking}."
        is_named_alike = f" {names.phrase(self.outcome.name)} " in f" {names.phrase(column.name)} "
        if area > _TELLING + 1 / np.sqrt(self.sizes.min() or 1) / 2 and (
            is_named_alike or names.says(column.name, names.WORK_UP)
        ):
            return f"A likely leak: it goes closely with {self._label}, and its name suggests that it follows from it."
        return ""

    def in_words(self, column: Column) -> str:
        """Why a column of free text is a likely leak; empty if it is not."""
        notes = self.table.cells.text(column.name)
        rows = self.cases.assign(**dict.fromkeys(["value", "value.text"], notes.iloc[self.cases.index].to_numpy()))
        spec = TextInput(kind="text").settled("value", rows)
        if giveaways(Cohort(rows.reset_index(drop=True), {"value": spec}, self.outcome.class_names)):
            return f"A likely leak: its words nearly give {self._label} away."
        return self.by_gaps(notes.isna().to_numpy())

    def by_gaps(self, gaps: np.ndarray) -> str:
        """Why it is a likely leak that the rows in the mask `gaps` lack a column; empty if it is not."""
        without = np.bincount(self.labels[gaps[self.cases.index]], minlength=len(self.sizes))
        for state, counts in (("empty", without), ("filled in", self.sizes - without)):
            if lacking := self._lacking(counts, _LARGE_GAP, _SCARCE_IN_GAP):
                return f"A likely leak by its gaps: where it is {state}, hardly any row is {lacking}."
        return ""

    @property
    def _label(self) -> str:
        return "the label" if self.outcome.name == self.outcome.column else self.outcome.name

    def _lacking(self, counts: np.ndarray, least_share: float, scarce: float) -> str:
        """The classes that a large group, with these `counts` of each, all but lacks; in words, or empty."""
        size, total = counts.sum(), self.sizes.sum()
        if size == total:
            return ""
        expected = size * (self.sizes - counts) / (total - size)  # at the other rows' rates
        lacking = (counts <= scarce * expected) & (expected > 0)
        by_chance = size * self.sizes[lacking].sum() / total
        is_large = len(self.sizes) == 2 or self.sizes[lacking].sum() >= _LARGE_PART * total
        if size < least_share * total or by_chance < _FEWEST_EXPECTED or not is_large:
            return ""
        if len(self.sizes) == 2:
            side = "positive" if lacking[1] else "negative"
            return side if self.outcome.name == self.outcome.column else f"{side} for {self.outcome.name}"
        return " or ".join(name for name, lacks in zip(self.outcome.class_names, lacking, strict=True) if lacks)

    def _largest_area(self, column: Column, values: pd.Series, levels: np.ndarray, counts: np.ndarray) -> float:
        """The best AUROC, in either direction, for any class against the rest."""
        scores = [_filled(values.to_numpy())] if column.content == "number" else []
        areas = [0.5]
        for label in [1] if len(self.sizes) == 2 else range(len(self.sizes)):
            in_class = self.labels == label
            pairs = self.sizes[label] * (len(levels) - self.sizes[label])
            for score in [*scores, counts[levels, label] / counts.sum(1)[levels]] if pairs else []:
                area = placements(score, in_class)[in_class].sum() / pairs
                areas += [area, 1 - area]
        return max(areas)

    def _gives_away(self, column: Column, values: pd.Series) -> bool:
        """Whether the audit would warn of it."""
        spec: Input = NumberInput(kind="number") if column.content == "number" else CategoryInput(kind="category")
        rows = self.cases.assign(value=values.to_numpy()).reset_index(drop=True)
        return bool(giveaways(Cohort(rows, {"value": spec}, self.outcome.class_names)))


def _filled(numbers: np.ndarray) -> np.ndarray:
    gaps = np.isnan(numbers)
    return np.where(gaps, 0 if gaps.all() else np.median(numbers[~gaps]), numbers)


def suspect_by_name(column: Column) -> str:
    """Why the column's name alone speaks against it; empty if it does not."""
    if names.says(column.name, names.AFTERWARDS):
        return "A likely leak: its name suggests that it is recorded after the outcome."
    if column.content == "number" and names.says(column.name, names.PREDICTION):
        return "It seems to be another model's output. To compare with it, list it under `audit.against`."
    return ""
