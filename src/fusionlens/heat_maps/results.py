"""The maps of one image input."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fusionlens.errors import InputError
from fusionlens.head.rows import as_array
from fusionlens.heat_maps import colours
from fusionlens.heat_maps.grids import as_planes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COARSE_SIDE = 32  # pixels of a mean map and of its picture: too few for text that is burnt into an image
_PLOTTED = 6  # rows, by default


@dataclass(frozen=True)
class HeatMaps:
    """For each row, how much each part of its image moved the model's output. It is patient data.

    Attributes:
        maps: (rows, height, width), signed. Each adds up to the image's contribution, as `shapley` gives it.
        explained: (rows,), the class whose probability is explained: the positive one, or of more the predicted one.
        name: the input.
        pictures: the rows' images, small and grey, for a mean map to lie on: (rows, up to 32, up to 32).
        y: the rows' labels, if their batches had any.

    Example:
        >>> found = HeatMaps(np.array([[[0.5, 0.0], [0.0, -0.25]]]), np.array([1]))
        >>> found.contributions.tolist(), found.colours(0).shape
        ([0.25], (2, 2, 4))
    """

    maps: np.ndarray
    explained: np.ndarray
    name: str = "image"
    pictures: np.ndarray = field(default_factory=lambda: np.empty((0, 0, 0)))
    y: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"HeatMaps({self.name!r}, maps of shape {self.maps.shape})"

    @property
    def contributions(self) -> np.ndarray:
        """What each map adds up to: (rows,)."""
        return self.maps.sum((1, 2), dtype=np.float64)

    @property
    def density(self) -> np.ndarray:
        """The maps in the unit of `scale`, which does not depend on their resolution."""
        return colours.density(self.maps)

    @cached_property
    def scale(self) -> float:
        """The density that gets full colour in all of these maps."""
        return colours.shared_scale(self.maps)

    def colours(self, row: int, scale: float | None = None) -> np.ndarray:
        """One row's map as see-through colours, to lay over its picture.

        Args:
            scale: the density that gets full colour; `scale` by default.

        Returns:
            Red, green, blue and opacity: uint8 (height, width, 4).

        Example:
            >>> HeatMaps(np.zeros((1, 2, 2)), np.array([1])).colours(0)[..., 3].tolist()
            [[0, 0], [0, 0]]
        """
        return colours.coloured(self.maps[row], scale or self.scale)

    def plot(self, images: Any = None, rows: Iterable[int] | None = None) -> "Figure":
        """Some rows' maps over their pictures, on the scale of all.

        Args:
            images: the rows' images as the model got them, or those of the first rows. By default, small copies.
            rows: the positions of the rows to draw; the first six by default.

        Returns:
            The figure.

        Raises:
            InputError: if `rows` is empty, or one of them has no map or no image.

        Example:
            >>> found = HeatMaps(np.full((1, 2, 2), 0.05), np.array([1]))
            >>> found.plot(np.zeros((1, 3, 2, 2))).axes[0].get_title()
            'Row 0: +20.0 points'
        """
        import torch

        pictures = self.pictures if images is None else as_array(images)
        count = min(len(self.maps), len(pictures))
        rows = list(range(min(count, _PLOTTED)) if rows is None else rows)
        if not rows or not all(-count <= row < count for row in rows):
            raise InputError(f"`rows` must name some of the {count} rows that have both a map and an image.")
        greys = as_planes(torch.as_tensor(pictures[rows].astype(np.float32))).mean(1).numpy()
        titles = [f"Row {row}: {100 * self.contributions[row]:+z.1f} points" for row in rows]
        return colours.overlays(greys, self.maps[rows], titles, self.scale)
