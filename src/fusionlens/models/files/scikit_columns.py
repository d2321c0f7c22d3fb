"""Follow a table's columns through a scikit-learn model, to the steps that know their categories."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

from fusionlens.models.files.boosted import lightgbm_table, xgboost_table
from fusionlens.models.files.runner import Port

Origins: TypeAlias = list[int | None]  # for each column that a step gets: the table's column that it still is, if any


class ColumnTrace:
    """What a fitted model does with each of the `width` columns that it takes.

    Attributes:
        levels: by column, the categories that an encoder or boosted trees know.
        of_category_type: the columns that must have pandas' type `category`.
        of_number_type: the columns whose encoder was fitted on an array of numbers.
        coded: the columns that hold codes of categories whose names the model lacks.
        dropped: the columns that no step reads.
    """

    def __init__(self, model: Any, width: int) -> None:
        self.levels: dict[int, Sequence[Any]] = {}
        self.of_category_type: set[int] = set()
        self.of_number_type: set[int] = set()
        self.coded: set[int] = set()
        self._read: set[int | None] = set()
        self._follow(model, list(range(width)))
        self.dropped = set(range(width)) - self._read

    def _follow(self, step: Any, origins: Origins) -> Origins:
        """The origins of the columns that `step` gives; empty if none of them is still a column of the table."""
        if step == "drop":
            return []
        if step is None or step == "passthrough" or (isinstance(step, FunctionTransformer) and step.func is None):
            return origins
        if isinstance(step, Pipeline):
            for _, part in step.steps:
                origins = self._follow(part, origins)
            return origins
        if isinstance(step, ColumnTransformer):
            return self._through_branches(step, origins) if origins else []
        if isinstance(step, FeatureUnion):
            for _, part in step.transformer_list:
                self._read.update(self._follow(part, origins))
            return []
        if inner_models := list(_inner_models(step, len(origins))):
            for inner in inner_models:
                self._read.update(self._follow(inner, origins))
            return []

        self._read.update(origins)
        if isinstance(step, SimpleImputer) and origins:
            kept = step.keep_empty_features | ~pd.isna(step.statistics_)
            marks = len(step.indicator_.features_) if step.add_indicator else 0
            return [origin for origin, is_kept in zip(origins, kept, strict=True) if is_kept] + [None] * marks
        if hasattr(step, "categories_"):
            for origin, levels in zip(origins, step.categories_, strict=False):
                noted = self._note(Port("", levels={0: levels.tolist()}), [origin])
                self.of_number_type |= noted if levels.dtype.kind in "biuf" else set()
        elif hasattr(step, "get_booster"):
            self.of_category_type |= self._note(xgboost_table(step.get_booster()), origins)
        elif hasattr(step, "booster_"):
            self.of_category_type |= self._note(lightgbm_table(step.booster_), origins)
        return []

    def _through_branches(self, step: ColumnTransformer, origins: Origins) -> Origins:
        positions = pd.Series(range(len(origins)), getattr(step, "feature_names_in_", None))
        results: Origins = []
        for name, part, columns in step.transformers_:
            chosen = [origins[position] for position in _positions(columns, positions)]
            given = self._follow(part, chosen) if chosen else []
            place = step.output_indices_[name]
            width = place.stop - place.start
            results += given if len(given) == width else [None] * width
        return results

    def _note(self, table: Port, origins: Origins) -> set[int]:
        """Keep what a step knows of its columns, and return the table's columns whose levels it has."""
        known = {position: origin for position, origin in enumerate(origins) if origin is not None}
        self.coded |= {known[position] for position in table.coded & known.keys()}
        for position in table.levels.keys() & known.keys():
            earlier = self.levels.get(known[position], ())  # the models of an ensemble may each have seen some
            self.levels[known[position]] = pd.unique(np.array([*earlier, *table.levels[position]], object)).tolist()
        return {known[position] for position in table.levels.keys() & known.keys()}


def _positions(columns: Any, positions: pd.Series) -> list[int]:
    """The positions that a `ColumnTransformer` means by names, positions, a mask or a slice."""
    if isinstance(columns, slice):
        by_name = isinstance(columns.start, str) or isinstance(columns.stop, str)
    else:
        columns = [columns] if np.isscalar(columns) else list(columns)
        by_name = any(isinstance(column, str) for column in columns)
    return (positions.loc if by_name else positions.iloc)[columns].tolist()


def _inner_models(model: Any, width: int) -> Iterator[Any]:
    """The fitted models to which `model` hands its table: a search's best, a calibrated one, an ensemble's members."""
    if not type(model).__module__.startswith("sklearn.") or type(model).__name__.startswith(
        ("Bagging", "RFE", "Select")
    ):
        return
    fitted = vars(model)
    candidates = [fitted.get(name) for name in ("best_estimator_", "estimator_", "estimator", "_preprocessor")]
    candidates += [pair.estimator for pair in fitted.get("calibrated_classifiers_", ())]
    candidates += list(fitted.get("estimators_", ()))
    for candidate in candidates:
        if getattr(candidate, "n_features_in_", None) == width:
            yield candidate
