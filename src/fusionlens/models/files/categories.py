"""A category on its way to a model file: one-hot among the fusion features, and then as the model expects it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fusionlens.errors import InputError
from fusionlens.inputs.expectation import Expectation
from fusionlens.models.files.matching import Source
from fusionlens.models.files.runner import Port
from fusionlens.spelling import fold

UNSEEN, EMPTY = -2, -1  # the last two fusion columns of a category, after one for each level

_UNSEEN_TEXT = "(never seen)"
_UNSEEN_NUMBER = -9_876_543
_EMPTY_TO_PANDAS = "none"  # pandas reads this word as an empty cell, so a model was often trained on NaN for it
_TRUTH = {"false": 0.0, "true": 1.0}


@dataclass(frozen=True)
class Values:
    """The values that a cohort has in a category.

    Attributes:
        common: those that may be named, the commonest first.
        rare: those of small groups.
    """

    common: tuple[str, ...]
    rare: tuple[str, ...]

    def without_rare(self, *, keep_places: bool) -> "Values":
        """These values for a shared model. Where each rare one has a fusion column, it keeps a blank."""
        return Values(self.common, ("",) * len(self.rare) if keep_places else ())


@dataclass(frozen=True)
class Use:
    """One column of a model that is made from a category."""

    source: Source
    port: Port
    position: int

    @property
    def known(self) -> list[Any]:
        """The levels that the model has for this column, if it takes the category itself."""
        levels = () if self.source.indicated is not None else self.port.levels.get(self.position, ())
        return [level for level in levels if not pd.isna(level) and level not in ("nan", "")]

    @property
    def empty(self) -> Any:
        """What stands for an empty cell. To an encoder, None and NaN are different categories."""
        return None if any(level is None for level in self.port.levels.get(self.position, ())) else np.nan


class Category:
    """The levels of the input `name`, and what each of the model's columns is given for them.

    Attributes:
        levels: as the fusion columns have them.
        lookups: for each of `uses`, what it is given for each level, for an unseen value and for an empty cell.
        has_rare_levels: whether `levels` come from the cohort, rare values included, as the model names none.

    Raises:
        InputError: if the model's columns cannot be made without more settings, or `levels` contradicts the file.
    """

    def __init__(self, name: str, uses: Sequence[Use], values: Values, expected: Expectation) -> None:
        self.name, self.uses, self.values, self.expected = name, uses, values, expected
        self._known = next((use.known for use in uses if use.known), [])
        self._indicated = [str(use.source.indicated) for use in uses if use.source.by_name]
        if expected.levels:
            levels = list(expected.levels)
        elif self._known:
            levels = list(map(str, self._known))
        elif self._indicated:  # the level that `get_dummies` dropped has no column
            levels = [level for level in (*values.common, *self._indicated) if _key(level) != "nan"]
        else:
            levels = [*values.common, *values.rare]
        # Of several spellings that the model knows, it gets the one that most rows have.
        spellings: dict[Any, str] = {}
        for position, level in enumerate(levels):
            if _key(level) not in spellings or level in values.common:
                spellings[_key(level) or position] = level
        self.levels = list(spellings.values())
        self._codes = {_key(level): code for code, level in enumerate(self.levels) if level}
        self.lookups = [self._lookup(use) for use in uses]
        self.has_rare_levels = bool(values.rare) and not (expected.levels or self._known or self._indicated)

    @property
    def width(self) -> int:
        return len(self.levels) + 2

    @property
    def model_names_rare_level(self) -> bool:
        """Whether the model's file holds, or may hold, the name of a value that a small group has."""
        is_named = self._known or self._indicated or any(lookup.dtype == object for lookup in self.lookups)
        return bool(is_named and (self.codes(pd.Series(self.values.rare, dtype=object)) >= 0).any())

    def codes(self, cells: pd.Series) -> np.ndarray:
        """Each cell's position among `levels`, whatever its letter case; or `UNSEEN`, or `EMPTY`."""
        places, spellings = pd.factorize(cells)
        keys = [_key(str(spelling)) for spelling in spellings]
        codes = [self._codes.get(key, EMPTY if key == _EMPTY_TO_PANDAS else UNSEEN) for key in keys]
        return np.array([*codes, EMPTY])[places]

    def check(self) -> None:
        """Refuse a cohort whose values are not the model's, which an encoder would ignore without a word."""
        key = f"`model.preprocessing.{self.name}.levels`"
        in_cohort = set(map(_key, (*self.values.common, *self.values.rare, *self.expected.levels, "nan")))
        if strays := [level for level in self._indicated if _key(level) not in in_cohort]:
            raise InputError(
                f"The model has a column for the {self.name} {strays[0]!r}, which no row has. If that is a level, list "
                f"it in {key} with all the others. If it is another measurement, add it to `inputs`."
            )
        common = pd.Series(self.values.common, dtype=object)
        if unseen := common[self.codes(common) == UNSEEN].tolist():
            advice = f"Add it to {key}."
            if not self.expected.levels:
                advice = (
                    f"It knows {len(self.levels)} levels. If your table spells them differently, list its spellings in "
                    f"the model's order as {key}. List any further values after those."
                )
            raise InputError(f"Many rows have the {self.name} {unseen[0]!r}, which the model does not know. {advice}")

    def _lookup(self, use: Use) -> np.ndarray:
        """What the model's column is given for each level, for an unseen value, and for an empty cell."""
        if use.source.indicated is not None:
            marked = [_key(level) == _key(use.source.indicated) for level in (*self.levels, _UNSEEN_TEXT, "nan")]
            # Only `get_dummies` is known to have given zeros for an empty cell.
            return np.array(marked if use.source.by_name else [*marked[:-2], np.nan, np.nan], float)
        if use.known:
            return self._in_model_spelling(use)
        is_coded = use.position in use.port.coded
        if self.expected.levels and (is_coded or self.expected.encoding == "code"):
            return np.array([*range(len(self.levels)), np.nan, np.nan])
        numbers = [_number(level) for level in self.levels]
        all_numbers = not any(np.isnan(number) for level, number in zip(self.levels, numbers, strict=True) if level)
        if all_numbers and use.port.holds != "text" and not is_coded:
            return np.array([*numbers, np.nan, np.nan])
        if use.port.holds == "numbers" or is_coded:
            raise InputError(
                f"The model takes {self.name!r} as numbers, and its file does not say which. List the values in the "
                f"model's order as `model.preprocessing.{self.name}.levels`, with `encoding: code` or `one_hot`."
            )
        return np.array([*self.levels, _UNSEEN_TEXT, np.nan], object)

    def _in_model_spelling(self, use: Use) -> np.ndarray:
        known = use.known
        unseen = _UNSEEN_TEXT if any(isinstance(level, str) for level in known) else _UNSEEN_NUMBER
        by_key = {_key(str(level)): level for level in known} | {str(level): level for level in known}
        if not self.expected.levels or {_key(str(level)) for level in known} <= self._codes.keys():
            given = [by_key.get(level, by_key.get(_key(level), unseen)) for level in self.levels]
        elif len(self.levels) < len(known) or any(
            by_key.get(_key(level), own) != own for level, own in zip(self.levels, known, strict=False)
        ):
            raise InputError(
                f"`model.preprocessing.{self.name}.levels` must begin with your spelling of each of the model's "
                f"{len(known)} levels, in the model's order."
            )
        else:
            given = [*known, *[unseen] * (len(self.levels) - len(known))]
        return np.array([*given, unseen, use.empty], object)


def _key(level: str) -> str:
    """What two spellings of a level share. In a column's name, LightGBM has underscores for spaces."""
    return fold(level).replace(" ", "_")


def _number(level: str) -> float:
    return _TRUTH.get(fold(level), float(pd.to_numeric(level or "nan", errors="coerce")))
