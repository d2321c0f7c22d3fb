"""Where the cells of a network's layer lie on the picture, and how their values are spread over it."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor

MOST_COLOURS = 4  # of a picture; a longer axis is not its channels
_BLUR = 0.6  # in cells. Unlike with straight interpolation, a peak can then lie between two cells' centres
_LEAST_BLUR = 1 / 64  # of the picture's side; the evidence in a fine layer is a scatter of single cells


@dataclass(frozen=True)
class Axis:
    """A row or column of cells. The picture runs from 0 to 1, and `start` is past `end` where it was mirrored."""

    cells: int
    start: float = 0.0
    end: float = 1.0

    @property
    def step(self) -> float:
        return (self.end - self.start) / self.cells

    def resampled(self, cells: int) -> "Axis":
        """Another number of cells on the same stretch."""
        return replace(self, cells=cells)

    def strided(self, cells: int, first: float, stride: int) -> "Axis":
        """New cells, of which the first is centred on the old cell `first`, and the others follow at `stride`.

        >>> Axis(8).strided(2, first=2.5, stride=2)
        Axis(cells=2, start=0.25, end=0.75)
        """
        start = self.start + self.step * (first + 0.5 - stride / 2)
        return Axis(cells, start, start + self.step * stride * cells)

    def shares(self, pixels: int) -> np.ndarray:
        """The share of each cell's value that falls to each of so many pixels: (pixels, cells)."""
        centres = self.start + self.step * (np.arange(self.cells) + 0.5)
        edges = np.linspace(0, 1, pixels + 1)
        blur = max(_BLUR * abs(self.step), _LEAST_BLUR)
        return np.diff(ndtr((edges[:, None] - centres) / blur), axis=0).astype(np.float32)


@dataclass(frozen=True)
class Grid:
    """The positions in a tensor whose first axis is the rows.

    Attributes:
        form: "planes" for (rows, channels, height, width), "vectors" for (rows, height, width, channels), and "tokens"
            for (rows, tokens, channels). None for a tensor that only comes from these positions, such as their mean.
        first_token: the number of tokens before the positions, such as a class token.
        tokens: the number of all tokens, where the positions are or were tokens.
    """

    down: Axis
    across: Axis
    form: Literal["planes", "vectors", "tokens"] | None = None
    first_token: int = 0
    tokens: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        return self.down.cells, self.across.cells

    @property
    def cells(self) -> int:
        return self.down.cells * self.across.cells

    @property
    def has_other_tokens(self) -> bool:
        return self.form == "tokens" and self.tokens > self.cells

    def resampled(self, height: int, width: int) -> "Grid":
        """Other numbers of cells on the same part of the picture, in no form yet."""
        return Grid(self.down.resampled(height), self.across.resampled(width))

    def positions(self, tensor: Tensor) -> Tensor:
        """A tensor of this form as (rows, height, width, channels)."""
        if self.form == "planes":
            return tensor.movedim(1, -1)
        if self.form == "tokens":
            return tensor[:, self.first_token : self.first_token + self.cells].unflatten(1, self.shape)
        return tensor

    def spread(self, values: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """The cells' values (rows, cells down, cells across) over a picture of this shape: (rows, height, width)."""
        return self.down.shares(shape[0]) @ values.astype(np.float32) @ self.across.shares(shape[1]).T


def shrunk(planes: Tensor | np.ndarray, side: int) -> np.ndarray:
    """Pictures or maps (rows, height, width) in their own proportions and at most `side` long, by averaging.

    >>> shrunk(np.ones((1, 8, 4), np.float32), 2).tolist()
    [[[1.0], [1.0]]]
    """
    height, width = planes.shape[1:]
    share = min(1, side / max(height, width))
    shape = max(1, round(height * share)), max(1, round(width * share))
    return torch.nn.functional.adaptive_avg_pool2d(torch.as_tensor(planes).float(), shape).cpu().numpy().copy()


def as_planes(pictures: Tensor) -> Tensor:
    """A view of pictures with their channels first, last or left out, as (rows, channels, height, width)."""
    if pictures.ndim == 3:
        return pictures[:, None]
    return pictures.movedim(-1, 1) if pictures.shape[-1] <= MOST_COLOURS < pictures.shape[1] else pictures
