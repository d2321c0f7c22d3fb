"""Numbers and categories to fusion columns, with what was learned from the training rows."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fusionlens.errors import InputError
from fusionlens.models.ranks import Ranks
from fusionlens.spelling import fold
from fusionlens.study import CategoryInput, Input, NumberInput


@dataclass(frozen=True)
class Scaler:
    mean: tuple[float, ...]
    factor: tuple[float, ...]  # zero for a column that never varied, of which the model can have learned nothing

    @classmethod
    def fit(cls, values: np.ndarray) -> "Scaler":
        frame = pd.DataFrame(values)
        varies = frame.max() > frame.min()
        return cls(tuple(frame.mean().fillna(0)), tuple((1 / frame.std(ddof=0)).where(varies, 0)))


@dataclass(frozen=True)
class Levels:
    names: tuple[str, ...]
    commonest: int

    def codes(self, values: pd.Series) -> np.ndarray:
        """Each value's level, whatever its letter case; -1 if it is empty or was never seen."""
        known = {fold(name): code for code, name in enumerate(self.names)}
        places, spellings = pd.factorize(values)
        return np.array([*(known.get(fold(str(spelling)), -1) for spelling in spellings), -1])[places]


@dataclass(frozen=True)
class Tabular:
    blocks: dict[str, np.ndarray]  # by input: (rows, width)
    unseen: dict[str, np.ndarray]  # by category input: the rows whose value no training row had


@dataclass(frozen=True)
class Preprocessing:
    scalers: dict[str, Scaler]
    levels: dict[str, Levels]
    ranks: dict[str, Ranks] = field(default_factory=dict)

    @classmethod
    def fit(cls, table: pd.DataFrame, inputs: dict[str, Input]) -> "Preprocessing":
        scalers, levels, ranks = {}, {}, {}
        for name, spec in inputs.items():
            if isinstance(spec, NumberInput) and spec.scaling == "rank":
                ranks[name] = Ranks.fit(_numbers(table, name, spec))
            elif isinstance(spec, NumberInput):
                scalers[name] = Scaler.fit(_numbers(table, name, spec))
            elif isinstance(spec, CategoryInput):
                counts = table[name].dropna().astype(str).value_counts().sort_index()
                if counts.empty:
                    raise InputError(f"Input {name!r} is empty in every training row. Remove it from the study.")
                levels[name] = Levels(tuple(counts.index), int(counts.to_numpy().argmax()))
        return cls(scalers, levels, ranks)

    def transform(self, table: pd.DataFrame, inputs: dict[str, Input]) -> Tabular:
        """An absent number takes the training mean, and an absent or unseen category the commonest one."""
        blocks, unseen = {}, {}
        for name, spec in inputs.items():
            if isinstance(spec, NumberInput) and name in self.ranks:
                blocks[name] = self.ranks[name].columns(_numbers(table, name, spec), mark_absent=spec.mark_absent)
            elif isinstance(spec, NumberInput):
                scaled = (_numbers(table, name, spec) - self.scalers[name].mean) * self.scalers[name].factor
                marks = [np.isnan(scaled).all(1, keepdims=True)] if spec.mark_absent else []
                blocks[name] = np.hstack([np.nan_to_num(scaled), *marks], dtype=np.float32)
            elif isinstance(spec, CategoryInput):
                levels = self.levels[name]
                codes = levels.codes(table[name])
                unseen[name] = (codes < 0) & table[name].notna().to_numpy()
                blocks[name] = np.eye(len(levels.names), dtype=np.float32)[np.where(codes < 0, levels.commonest, codes)]
        return Tabular(blocks, unseen)

    def absent(self, inputs: dict[str, Input]) -> dict[str, np.ndarray]:
        """Each input's block for a row that lacks it."""
        empty = pd.DataFrame(np.nan, [0], [one for name, spec in inputs.items() for one in spec.fields(name)])
        return {name: block[0] for name, block in self.transform(empty, inputs).blocks.items()}


def _numbers(table: pd.DataFrame, name: str, spec: NumberInput) -> np.ndarray:
    values = table[spec.fields(name)].to_numpy(np.float64, na_value=np.nan)
    return np.sign(values) * np.log1p(np.abs(values)) if spec.scaling == "log" else values
