"""`kind: category`: one of a few values, one-hot at the fusion layer."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.errors import InputError
from fusionlens.inputs.expectation import Expectation
from fusionlens.inputs.kind import CellKind
from fusionlens.spelling import fold

if TYPE_CHECKING:
    from fusionlens.sources.table_files import CellTable

MAX_CATEGORIES = 200

UNSEEN = "The model never saw this"  # starts the `problem` of a row whose category is rare or new


@dataclass(frozen=True)
class Levels:
    """The values that a model knows, in the order of its columns."""

    names: tuple[str, ...]
    commonest: int  # the level that an absent or unknown value takes

    def codes(self, values: pd.Series) -> np.ndarray:
        """Each value's level, whatever its letter case; -1 if it is empty or unknown."""
        known = {fold(name): code for code, name in enumerate(self.names)}
        places, spellings = pd.factorize(values)
        codes = [known.get(fold(str(spelling)), -1) for spelling in spellings]
        return np.array([*codes, -1])[places]


class CategoryInput(CellKind):
    """An empty cell, and a value that the model does not know, take the commonest value."""

    kind: Literal["category"]

    preprocessing_type: ClassVar[Any] = Levels
    categorical: ClassVar[bool] = True

    def read(self, name: str, table: CellTable, folder: Path) -> dict[str, pd.Series]:
        return {name: table.categories(self.column_names(name)[0])}

    def check(self, name: str, rows: pd.DataFrame) -> None:
        count = rows[name].nunique()
        if count > MAX_CATEGORIES:
            raise InputError(f"Input {name!r} has {count} categories; the limit is {MAX_CATEGORIES}. Is it a number?")

    def groups(self, name: str, rows: pd.DataFrame) -> pd.Series:
        return rows[name].astype("str")

    def fit(self, name: str, rows: pd.DataFrame, ordinary: np.ndarray) -> Levels:
        """The value of a small group is left out: the model's files would name it, and its column would mark them."""
        values = self.groups(name, rows)
        if values.isna().all():
            raise InputError(f"Input {name!r} is empty in every training row. Remove it from the study.")
        names = sorted(privacy.common_values(values, rows["patient"]).index)
        counts = values.value_counts()[names].to_numpy()
        return Levels(tuple(names), int(counts.argmax()) if names else 0)

    def encode(self, name: str, rows: pd.DataFrame, preprocessing: Levels) -> np.ndarray:
        codes = preprocessing.codes(rows[name])
        one_hot = np.eye(max(len(preprocessing.names), 1), dtype=np.float32)
        return one_hot[np.where(codes < 0, preprocessing.commonest, codes)]

    def unknown(self, name: str, rows: pd.DataFrame, preprocessing: Levels) -> pd.Series:
        unknown = rows[name].notna() & (preprocessing.codes(rows[name]) < 0)
        start = f"{UNSEEN} {name}, or in too few patients to learn from: "
        return (start + self.groups(name, rows) + ". Treated as absent.").where(unknown, "")

    def own_model_fault(self, name: str, expected: Expectation) -> str | None:
        if not expected.levels:
            return "must list `levels` if the input is a category, and only then"
        return None

    def own_model_marks_absence(self, expected: Expectation) -> bool:
        return True  # with a level: a mean of levels would mean nothing

    def fit_own_model(self, name: str, rows: pd.DataFrame, ordinary: np.ndarray, expected: Expectation) -> Levels:
        listed = Levels(expected.levels, 0)
        recorded = rows.dropna(subset=name)
        codes = listed.codes(recorded[name])
        if (codes < 0).any():
            unlisted = recorded[codes < 0]
            common = privacy.common_values(unlisted[name], unlisted["patient"])
            example = f", such as {common.index[0]!r}" if len(common) else ""
            raise InputError(
                f"Some training rows have a {name} that `model.preprocessing.{name}.levels` lacks{example}.",
                unlisted[["id", name]],
            )
        if expected.absent is None:
            return Levels(expected.levels, int(np.bincount(codes, minlength=1).argmax()))
        mark = expected.absent if isinstance(expected.absent, str) else f"{expected.absent:g}"
        (code,) = listed.codes(pd.Series([mark]))
        if code < 0:
            raise InputError(f"`model.preprocessing.{name}.absent` must be one of its `levels`.")
        return Levels(expected.levels, int(code))

    def own_model_values(self, columns: np.ndarray, expected: Expectation) -> np.ndarray:
        if expected.encoding == "one_hot":
            return super().own_model_values(columns, expected)
        return columns.argmax(1, keepdims=expected.flat is False)
