"""The half-section of an artery with a blunt plug, in artery diameters. The plug starts at z = 0."""

from dataclasses import dataclass

import numpy as np
from skfem import MeshQuad

RADIUS = 0.5


@dataclass(frozen=True)
class Artery:
    """The lengths that fix the geometry, in artery diameters."""

    throat: float  # radius
    plug: float  # length
    upstream: float  # length before the plug
    downstream: float  # length after it

    def mesh(self, resolution: float) -> MeshQuad:
        """Rectangles that shrink towards the plug's two edges, where the flow is singular and separates.

        Twice the `resolution` halves every side.
        """
        edge_cell = 0.03 * self.throat

        def growing(length: float, first: float, growth: float) -> np.ndarray:
            return _graded(length, first, growth, resolution)

        def fine_at_both_ends(length: float, first: float, last: float, growth: float) -> np.ndarray:
            first_half = growing(length / 2, first, growth)
            second_half = length - growing(length / 2, last, growth)[::-1]
            return np.concatenate([first_half, second_half[1:]])

        before_plug = -growing(self.upstream, edge_cell, 0.5)[::-1]
        along_plug = fine_at_both_ends(self.plug, edge_cell, 4 * edge_cell, 0.3)
        after_plug = self.plug + growing(self.downstream, 4 * edge_cell, 0.15)
        z = np.concatenate([before_plug[:-1], along_plug, after_plug[1:]])

        r = self.throat - growing(self.throat, edge_cell, 0.45)[::-1]
        if self.throat < RADIUS:
            across_plug = self.throat + fine_at_both_ends(RADIUS - self.throat, edge_cell, 0.04, 0.45)
            r = np.concatenate([r, across_plug[1:]])

        def is_in_plug(point: np.ndarray) -> np.ndarray:
            return (point[0] > 0) & (point[0] < self.plug) & (point[1] > self.throat)

        rectangle = MeshQuad.init_tensor(z, r)
        return rectangle.remove_elements(rectangle.elements_satisfying(is_in_plug))


def _graded(length: float, first: float, growth: float, resolution: float) -> np.ndarray:
    """Points from 0 to `length`, whose spacing at resolution 1 is `first + growth * distance`."""
    cells = np.log1p(growth * length / first) / growth
    count = max(1, round(np.ceil(cells) * resolution))
    points = np.expm1(growth * np.linspace(0, cells, count + 1))
    return length * (points / points[-1])
