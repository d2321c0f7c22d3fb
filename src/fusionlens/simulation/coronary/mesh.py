"""The half-section of an artery with a blunt plug, in artery diameters. The plug starts at z = 0."""

from dataclasses import dataclass

import numpy as np
from skfem import MeshQuad

RADIUS = 0.5


@dataclass(frozen=True)
class Artery:
    throat: float  # radius
    plug: float  # length
    upstream: float
    downstream: float

    def mesh(self, resolution: float) -> MeshQuad:
        """Rectangles that shrink towards the plug's two edges, where the flow is singular and separates.

        Twice the `resolution` halves every side.
        """
        edge = 0.03 * self.throat

        def away(length: float, first: float, growth: float) -> np.ndarray:
            return _graded(length, first, growth, resolution)

        def between(length: float, first: float, last: float, growth: float) -> np.ndarray:
            return np.r_[away(length / 2, first, growth), length - away(length / 2, last, growth)[-2::-1]]

        z = np.r_[
            -away(self.upstream, edge, 0.5)[:0:-1],
            between(self.plug, edge, 4 * edge, 0.3),
            self.plug + away(self.downstream, 4 * edge, 0.15)[1:],
        ]
        r = self.throat - away(self.throat, edge, 0.45)[::-1]
        if self.throat < RADIUS:
            r = np.r_[r, self.throat + between(RADIUS - self.throat, edge, 0.04, 0.45)[1:]]
        whole = MeshQuad.init_tensor(z, r)
        return whole.remove_elements(
            whole.elements_satisfying(lambda x: (x[0] > 0) & (x[0] < self.plug) & (x[1] > self.throat))
        )


def _graded(length: float, first: float, growth: float, resolution: float) -> np.ndarray:
    """Points from 0 to `length`, whose spacing at resolution 1 is `first + growth * distance`."""
    cells = np.log1p(growth * length / first) / growth
    count = max(1, round(np.ceil(cells) * resolution))
    points = np.expm1(growth * np.linspace(0, cells, count + 1))
    return length * (points / points[-1])
