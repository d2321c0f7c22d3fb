"""What a format of model file must know: what the model takes, and how to run it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
import pandas as pd

from fusionlens.head.network import Output
from fusionlens.study.own_model import ModelFile

# By port: an array (rows,) for each of its columns, of floats or of objects. For an image, its features (rows, width).
Values: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Port:
    """One thing that a model takes: a named column, a table of columns without names, or an image.

    Attributes:
        name: the model's name for it; empty if it has none.
        width: its number of columns; None if the file does not say.
        holds: the type of its values.
        levels: by column, the categories that the model knows there, as it spells them.
        coded: the columns that hold codes of categories whose names the file lacks.
        shape: for an image, that of one row, with None where any size will do.
        used: False for a column that the model was shown in training, and drops.
        may_take_nan: False if NaN could pass through the model unnoticed, with no meaning.
    """

    name: str
    width: int | None = 1
    holds: Literal["numbers", "text", "either"] = "numbers"
    levels: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    coded: frozenset[int] = frozenset()
    shape: tuple[int | None, ...] = ()
    used: bool = True
    may_take_nan: bool = True

    def by_name(self, names: Sequence[str], unused: frozenset[int] = frozenset()) -> list["Port"]:
        """This table as a port for each of its columns' `names`; as it is if there are none."""
        ports = []
        for position, name in enumerate(names):
            levels = {0: self.levels[position]} if position in self.levels else {}
            coded = frozenset([0] if position in self.coded else [])
            ports.append(Port(name, 1, self.holds, levels, coded, used=position not in unused))
        return ports or [self]


class Runner(ABC):
    """A model, loaded from the bytes of its file without running any code from it.

    Attributes:
        ports: what it takes, in its own order.
        labels: its classes, in the order of its outputs; empty if the file does not name them.
        select: which of its outputs `run` returns, if it can have several.
        output: what `run` returns; None if the file does not say.
        holds_patients: what it keeps of single patients, to end the sentence "it holds ..."; empty if nothing.
    """

    title: ClassVar[str]  # what messages call such a file

    ports: list[Port]
    labels: tuple[Any, ...] = ()
    select: str | None = None
    output: Output | None = None
    holds_patients: str = ""

    @abstractmethod
    def __init__(self, content: bytes, settings: ModelFile) -> None:
        """Load the model. A damaged file may raise any error."""

    @staticmethod
    @abstractmethod
    def recognises(start: bytes, file: Path) -> bool:
        """Whether `file`, which begins with the bytes `start`, is of this format. It needs no optional library."""

    @staticmethod
    def parts(file: Path) -> list[Path]:
        """`file`, and any others that hold parts of its model."""
        return [file]

    @staticmethod
    def read(file: Path) -> bytes:
        """The whole model, from all of its `parts`."""
        return file.read_bytes()

    @abstractmethod
    def extras(self) -> set[str]:
        """The extras of FusionLens that this model needs."""

    @abstractmethod
    def run(self, values: Values) -> Any:
        """The model's output: an array whose first axis is the rows."""

    def prepare(self, shapes: dict[str, tuple[int, ...]]) -> None:  # noqa: B027
        """Get ready for rows of these `shapes`, by port. Only then are `select` and `output` settled."""

    def features(self, port: str, images: np.ndarray) -> np.ndarray:
        """All that the model makes of `images` before they meet another input: (rows, width)."""
        raise NotImplementedError

    def _columns(self, values: Values) -> list[np.ndarray]:
        """All the columns of a model that takes a table, in its order."""
        return [column for port in self.ports for column in values[port.name]]


def level_codes(values: np.ndarray, levels: Sequence[Any]) -> np.ndarray:
    """Each value's position among `levels`; -1 if it is empty or not among them."""
    return pd.Index(levels, dtype=object).get_indexer(pd.Index(values, dtype=object))
