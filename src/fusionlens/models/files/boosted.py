"""XGBoost and LightGBM models, in each library's own format."""

import re
from collections.abc import Sequence
from json import loads
from pathlib import Path
from typing import Any

import numpy as np

from fusionlens.head.network import Output
from fusionlens.models.files.runner import Port, Runner, Values, level_codes
from fusionlens.study.own_model import ModelFile

_XGBOOST_OUTPUTS: dict[str, Output] = {
    "binary:logistic": "probabilities",
    "reg:logistic": "probabilities",
    "multi:softprob": "probabilities",
    "binary:logitraw": "logits",
    "multi:softmax": "logits",  # it predicts a class, so its margins are taken
}
_LIGHTGBM_PROBABILITIES = ("binary", "cross_entropy", "multiclass", "multiclassova")


class XGBoostRunner(Runner):
    """What `save_model` writes, as JSON or UBJSON."""

    title = "an XGBoost model"

    def __init__(self, content: bytes, settings: ModelFile) -> None:
        import xgboost

        self._booster = xgboost.Booster(model_file=bytearray(content))
        self._table = xgboost_table(self._booster)
        self.ports = self._table.by_name(self._booster.feature_names or ())
        self._objective = loads(self._booster.save_config())["learner"]["objective"]["name"]
        self.output = _XGBOOST_OUTPUTS.get(self._objective)
        # After early stopping an XGBClassifier predicts with its best round, and a plain Booster with its last.
        best = self._booster.attr("best_iteration")
        self._rounds = (0, int(best) + 1 if best and self._booster.attr("scikit_learn") else 0)

    @staticmethod
    def recognises(start: bytes, file: Path) -> bool:
        return start.startswith(b"{") and b"learner" in start

    def extras(self) -> set[str]:
        return {"xgboost"}

    def run(self, values: Values) -> np.ndarray:
        import xgboost

        matrix = xgboost.DMatrix(_as_codes(self._columns(values), self._table))
        margins = self._objective == "multi:softmax"
        return self._booster.predict(
            matrix, output_margin=margins, validate_features=False, iteration_range=self._rounds
        )


class LightGBMRunner(Runner):
    """The text that `save_model` writes."""

    title = "a LightGBM model"

    def __init__(self, content: bytes, settings: ModelFile) -> None:
        import lightgbm

        text = "\n".join(content.decode().splitlines())
        if "\nend of parameters" not in text:  # LightGBM ends the whole process on a tree that is cut short
            raise ValueError("it is cut short")
        self._booster = lightgbm.Booster(model_str=text)
        self._table = lightgbm_table(self._booster)
        self.ports = self._table.by_name(real_names(self._booster.feature_name()))
        objective = re.search(r"^objective=(\S+)", text, re.MULTILINE)  # before 4.7, `params` is empty for a text
        self._objective = objective[1] if objective else None
        self.output = "probabilities" if self._objective in _LIGHTGBM_PROBABILITIES else None

    @staticmethod
    def recognises(start: bytes, file: Path) -> bool:
        return start.split()[:1] == [b"tree"]

    def extras(self) -> set[str]:
        return {"lightgbm"}

    def run(self, values: Values) -> np.ndarray:
        out = np.asarray(self._booster.predict(_as_codes(self._columns(values), self._table)))
        return out / out.sum(1, keepdims=True) if self._objective == "multiclassova" else out


def xgboost_table(booster: Any) -> Port:
    """The columns of an XGBoost `Booster`. Since XGBoost 3.1 it keeps the names of its categories."""
    categorical = {position for position, kind in enumerate(booster.feature_types or ()) if kind == "c"}
    levels = {}
    if categorical and hasattr(booster, "get_categories"):
        stored = booster.get_categories(export_to_arrow=True)
        by_column = [] if stored.empty() else stored.to_arrow()
        levels = {position: names.to_pylist() for position, (_, names) in enumerate(by_column) if names is not None}
    return Port("", booster.num_features(), levels=levels, coded=frozenset(categorical - levels.keys()))


def lightgbm_table(booster: Any) -> Port:
    """The columns of a LightGBM `Booster`. It lists the categories of a data frame, but not whose they are."""
    width = booster.num_feature()
    lists = booster.pandas_categorical or []
    # The parameters are read anew from the text, where they are positions whatever the user passed.
    stated = re.search(r"\[categorical_feature: ([\d,]+)\]", booster.model_to_string(num_iteration=1))
    categorical = sorted(map(int, stated[1].split(","))) if stated else []
    if len(lists) == len(categorical):
        return Port("", width, levels=dict(zip(categorical, lists, strict=True)))
    return Port("", width, coded=frozenset(range(width) if lists else ()))


def real_names(names: Sequence[str]) -> list[str]:
    """The names of a model's columns; none if they are those that LightGBM makes up for an array."""
    made_up = all(name == f"Column_{position}" for position, name in enumerate(names))
    return [] if made_up else list(map(str, names))


def _as_codes(columns: list[np.ndarray], table: Port) -> np.ndarray:
    """The matrix that both libraries predict from: a category is its code, and one that they do not know is NaN."""
    for position, levels in table.levels.items():
        codes = level_codes(columns[position], levels)
        columns[position] = np.where(codes < 0, np.nan, codes)
    return np.column_stack(columns).astype(np.float64)
