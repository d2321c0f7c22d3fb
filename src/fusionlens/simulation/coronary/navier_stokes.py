"""Steady, incompressible, axisymmetric flow through an `Artery`, by Taylor-Hood finite elements.

    (u . grad) u + grad p = laplace(u) / Re        div u = 0

Lengths are in artery diameters, velocities in mean inlet velocities and pressures in rho U². The inlet is parabolic,
the wall has no slip, and the outlet is free ("do nothing"), which developed pipe flow satisfies exactly.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgError, solve_banded
from skfem import Basis, BilinearForm, ElementQuad1, ElementQuad2

from fusionlens.simulation.coronary.mesh import RADIUS, Artery

TOLERANCE = 1e-7  # of Newton's last step, relative to the largest velocity
_STAGE_TOLERANCE = 5e-2  # on the way to the wanted Reynolds number
_FIRST_REYNOLDS = 40  # in the throat; Newton's method reaches this from creeping flow
_MAX_NEWTON_STEPS = 8
_MAX_STAGES = 30
# Taylor-Hood elements conserve mass only on average. A penalty on div u, which the exact flow does not feel, keeps
# the long cells downstream from leaking.
_GRAD_DIV = 50


class NotConverged(ArithmeticError):
    pass


@dataclass(frozen=True)
class Solution:
    """Values on the grid `z` by `r`; NaN inside the plug."""

    z: np.ndarray
    r: np.ndarray
    axial: np.ndarray
    radial: np.ndarray
    pressure: np.ndarray
    flux: np.ndarray  # through each cross-section, relative to the inlet's exact flux
    mean_pressure: np.ndarray  # over each cross-section


def solve_flow(artery: Artery, reynolds: float, resolution: float = 1) -> Solution:
    """Raise the Reynolds number in stages, each solved by Newton's method. A failure shortens the stages."""
    equations = _Equations(artery, resolution)
    reached, factor = min(reynolds, _FIRST_REYNOLDS * 2 * artery.throat), 2.5
    state = equations.newton(equations.creeping(reached), reached, _STAGE_TOLERANCE)
    for _ in range(_MAX_STAGES):
        if state is None or factor < 1.02:
            break
        target = min(reynolds, reached * factor)
        attempt = equations.newton(state, target, TOLERANCE if target == reynolds else _STAGE_TOLERANCE)
        if attempt is None:
            factor = (target / reached) ** 0.5
        elif target == reynolds:
            return equations.on_grid(attempt)
        else:
            state, reached = attempt, target
    raise NotConverged(f"Newton's method stalled at Reynolds number {reached:.0f} of {reynolds:.0f}")


class _Equations:
    """The unknowns are the axial velocities, then the radial ones, then the pressures."""

    def __init__(self, artery: Artery, resolution: float) -> None:
        mesh = artery.mesh(resolution)
        self.basis = basis = Basis(mesh, ElementQuad2(), intorder=5)
        linear = basis.with_element(ElementQuad1())

        def form(integrand: Any, test: Basis = basis) -> sparse.csr_matrix:
            return BilinearForm(lambda u, v, w: integrand(u, v, w.x[1])).assemble(basis, test)

        laplace = form(lambda u, v, r: (u.grad[0] * v.grad[0] + u.grad[1] * v.grad[1]) * r)
        hoop = form(lambda u, v, r: u * v / r)
        divergence = sparse.hstack(
            [form(lambda u, q, r: u.grad[0] * q * r, linear), form(lambda u, q, r: (u.grad[1] * r + u) * q, linear)]
        )
        self.no_pressure = sparse.csr_matrix((linear.N, linear.N))
        self.viscous = sparse.block_diag([laplace, laplace + hoop, self.no_pressure], "csr")
        parts = (lambda u, r: u.grad[0], lambda u, r: u.grad[1] + u / r)
        grad_div = sparse.bmat([[form(lambda u, v, r, a=a, b=b: a(u, r) * b(v, r) * r) for a in parts] for b in parts])
        self.coupling = sparse.bmat([[_GRAD_DIV * grad_div, -divergence.T], [-divergence, None]], "csr")

        inlet = basis.get_dofs(lambda x: np.isclose(x[0], -artery.upstream)).all()
        axis = basis.get_dofs(lambda x: np.isclose(x[1], 0)).all()
        open_sides = mesh.facets_satisfying(lambda x: np.isclose(x[1], 0) | np.isclose(x[0], mesh.p[0].max()))
        given = basis.get_dofs(np.setdiff1d(mesh.boundary_facets(), open_sides)).all()
        self.start = np.zeros(2 * basis.N + linear.N)
        self.start[inlet] = 2 * (1 - (basis.doflocs[1, inlet] / RADIUS) ** 2)
        free = np.setdiff1d(np.arange(len(self.start)), np.r_[given, basis.N + given, basis.N + axis])
        # In order along the artery the matrix is a narrow band, which LAPACK factors faster than a sparse solver.
        z, r = np.hstack([basis.doflocs, basis.doflocs, linear.doflocs]).round(9)[:, free]
        self.free = free[np.lexsort((r, z))]

    def creeping(self, reynolds: float) -> np.ndarray:
        stokes = self.viscous / reynolds + self.coupling
        return self.start - self._solve(stokes, stokes @ self.start)

    def newton(self, state: np.ndarray, reynolds: float, tolerance: float) -> np.ndarray | None:
        """None if the steps stop shrinking."""
        stokes, velocities, last = self.viscous / reynolds + self.coupling, slice(2 * self.basis.N), np.inf
        for _ in range(_MAX_NEWTON_STEPS):
            convection = self._convection(state)
            try:  # convection is quadratic in the velocity, so it is half its own Jacobian times the state
                step = self._solve(stokes + convection, stokes @ state + convection @ state / 2)
            except LinAlgError:
                return None
            size = np.abs(step[velocities]).max() / np.abs(state[velocities]).max()
            if not size < last:
                return None
            state, last = state - step, size
            if size < tolerance:
                return state
        return None

    def _convection(self, state: np.ndarray) -> sparse.csr_matrix:
        basis, r = self.basis, self.basis.global_coordinates()[1]
        velocity = [basis.interpolate(part) for part in state[: 2 * basis.N].reshape(2, -1)]
        along, across = (part * r for part in velocity)
        carried = BilinearForm(lambda u, v, _: (along * u.grad[0] + across * u.grad[1]) * v).assemble(basis)
        weighted = BilinearForm(lambda u, v, w: w.slope * u * v)
        (zz, zr), (rz, rr) = ([weighted.assemble(basis, slope=slope * r) for slope in part.grad] for part in velocity)
        return sparse.bmat([[carried + zz, zr, None], [rz, carried + rr, None], [None, None, self.no_pressure]], "csr")

    def _solve(self, matrix: sparse.csr_matrix, residual: np.ndarray) -> np.ndarray:
        entries = matrix[self.free][:, self.free].tocoo()
        offsets = entries.row - entries.col
        below, above = offsets.max(), -offsets.min()
        band = np.zeros((below + above + 1, len(self.free)), order="F")
        band[above + offsets, entries.col] = entries.data
        step = np.zeros(len(residual))
        step[self.free] = solve_banded((below, above), band, residual[self.free], check_finite=False)
        return step

    def on_grid(self, state: np.ndarray) -> Solution:
        """Velocities are known at the cells' corners and midpoints, and pressures at the corners."""
        (z, along), (r, across) = (np.unique(x.round(9), return_inverse=True) for x in self.basis.doflocs)
        axial, radial, pressure = np.full((3, len(z), len(r)), np.nan)
        axial[along, across], radial[along, across] = state[: 2 * self.basis.N].reshape(2, -1)
        corners = self.basis.nodal_dofs[0]
        pressure[along[corners], across[corners]] = state[2 * self.basis.N :]
        pressure[:, 1::2] = (pressure[:, :-1:2] + pressure[:, 2::2]) / 2
        axial, radial, pressure = axial[::2], radial[::2], pressure[::2]

        def integral(values: np.ndarray) -> np.ndarray:
            """Over each cross-section, by Simpson's rule, which is exact for these elements."""
            rings = values * r
            return np.nansum(np.diff(r[::2]) * (rings[:, :-1:2] + 4 * rings[:, 1::2] + rings[:, 2::2]) / 6, axis=1)

        mean_pressure = integral(pressure) / integral(0 * pressure + 1)
        return Solution(z[::2], r, axial, radial, pressure, integral(axial) / (RADIUS**2 / 2), mean_pressure)
