"""Which fusion columns belong to which input."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fusionlens.errors import InputError


@dataclass(frozen=True)
class Layout:
    names: tuple[str, ...]
    widths: tuple[int, ...]
    categorical: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.names or min(self.widths) < 1:
            raise InputError("`inputs` must map each input's name to a width of at least 1.")
        self.mask(self.categorical)

    @property
    def width(self) -> int:
        return sum(self.widths)

    @property
    def owner(self) -> np.ndarray:
        """For each column, the position of its input. `mask[..., owner]` turns inputs into columns."""
        return np.repeat(np.arange(len(self.names)), self.widths)

    @property
    def slices(self) -> dict[str, slice]:
        ends = np.cumsum(self.widths).tolist()
        return {name: slice(end - width, end) for name, width, end in zip(self.names, self.widths, ends, strict=True)}

    def mask(self, names: Iterable[str]) -> np.ndarray:
        """True for each named input: (inputs,)."""
        chosen = {names} if isinstance(names, str) else set(names)
        if unknown := chosen - set(self.names):
            raise InputError(f"Unknown input {min(map(str, unknown))!r}. The inputs are: {', '.join(self.names)}.")
        return np.array([name in chosen for name in self.names])

    def named(self, mask: np.ndarray) -> tuple[str, ...]:
        """The inverse of `mask`."""
        return tuple(name for name, chosen in zip(self.names, mask, strict=True) if chosen)
