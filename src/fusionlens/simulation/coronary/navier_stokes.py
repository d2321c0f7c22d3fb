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
    """Newton's method did not reach the wanted Reynolds number."""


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
    reached = min(reynolds, _FIRST_REYNOLDS * 2 * artery.throat)
    factor = 2.5  # from one stage's Reynolds number to the next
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
        linear = basis.with_element(ElementQuad1())  # for the pressure

        def form(integrand: Any, test: Basis = basis) -> sparse.csr_matrix:
            return BilinearForm(lambda u, v, w: integrand(u, v, w.x[1])).assemble(basis, test)

        laplace = form(lambda u, v, r: (u.grad[0] * v.grad[0] + u.grad[1] * v.grad[1]) * r)
        hoop = form(lambda u, v, r: u * v / r)
        divergence = sparse.hstack(
            [form(lambda u, q, r: u.grad[0] * q * r, linear), form(lambda u, q, r: (u.grad[1] * r + u) * q, linear)]
        )
        self.no_pressure = sparse.csr_matrix((linear.N, linear.N))
        self.viscous = sparse.block_diag([laplace, laplace + hoop, self.no_pressure], "csr")

        def divergence_product(of_trial: Any, of_test: Any) -> sparse.csr_matrix:
            return form(lambda u, v, r: of_trial(u, r) * of_test(v, r) * r)

        # What the axial and the radial velocity each add to div u
        terms = (lambda u, r: u.grad[0], lambda u, r: u.grad[1] + u / r)
        grad_div = sparse.bmat([[divergence_product(trial, test) for trial in terms] for test in terms])
        self.coupling = sparse.bmat([[_GRAD_DIV * grad_div, -divergence.T], [-divergence, None]], "csr")

        inlet = basis.get_dofs(lambda x: np.isclose(x[0], -artery.upstream)).all()
        axis = basis.get_dofs(lambda x: np.isclose(x[1], 0)).all()
        axis_and_outlet = mesh.facets_satisfying(lambda x: np.isclose(x[1], 0) | np.isclose(x[0], mesh.p[0].max()))
        inlet_and_wall = basis.get_dofs(np.setdiff1d(mesh.boundary_facets(), axis_and_outlet)).all()
        self.boundary_state = np.zeros(2 * basis.N + linear.N)
        self.boundary_state[inlet] = 2 * (1 - (basis.doflocs[1, inlet] / RADIUS) ** 2)
        fixed = np.concatenate([inlet_and_wall, basis.N + inlet_and_wall, basis.N + axis])
        free = np.setdiff1d(np.arange(len(self.boundary_state)), fixed)
        # In order along the artery the matrix is a narrow band, which LAPACK factors faster than a sparse solver.
        z, r = np.hstack([basis.doflocs, basis.doflocs, linear.doflocs]).round(9)[:, free]
        self.free = free[np.lexsort((r, z))]

    def creeping(self, reynolds: float) -> np.ndarray:
        """The state of the flow without convection, from which Newton's method starts."""
        stokes = self.viscous / reynolds + self.coupling
        return self.boundary_state - self._solve(stokes, stokes @ self.boundary_state)

    def newton(self, state: np.ndarray, reynolds: float, tolerance: float) -> np.ndarray | None:
        """The solution that Newton's method reaches from `state`, or None if its steps stop shrinking."""
        stokes = self.viscous / reynolds + self.coupling
        velocities = slice(2 * self.basis.N)
        last_size = np.inf
        for _ in range(_MAX_NEWTON_STEPS):
            convection = self._convection(state)
            # Convection is quadratic in the velocity, so it is half its own Jacobian times the state.
            residual = stokes @ state + convection @ state / 2
            try:
                step = self._solve(stokes + convection, residual)
            except LinAlgError:
                return None
            size = np.abs(step[velocities]).max() / np.abs(state[velocities]).max()
            if not size < last_size:  # also if it is NaN
                return None
            state = state - step
            last_size = size
            if size < tolerance:
                return state
        return None

    def _convection(self, state: np.ndarray) -> sparse.csr_matrix:
        """The Jacobian of (u . grad) u at `state`."""
        basis = self.basis
        r = basis.global_coordinates()[1]
        axial = basis.interpolate(state[: basis.N])
        radial = basis.interpolate(state[basis.N : 2 * basis.N])
        along = axial * r
        across = radial * r
        transport = BilinearForm(lambda u, v, _: (along * u.grad[0] + across * u.grad[1]) * v).assemble(basis)
        weighted_mass = BilinearForm(lambda u, v, w: w.slope * u * v)

        def shear(slope: np.ndarray) -> sparse.csr_matrix:
            return weighted_mass.assemble(basis, slope=slope * r)

        blocks = [
            [transport + shear(axial.grad[0]), shear(axial.grad[1]), None],
            [shear(radial.grad[0]), transport + shear(radial.grad[1]), None],
            [None, None, self.no_pressure],
        ]
        return sparse.bmat(blocks, "csr")

    def _solve(self, matrix: sparse.csr_matrix, residual: np.ndarray) -> np.ndarray:
        """The step, zero in the fixed unknowns, for which `matrix @ step` is `residual` in the free ones."""
        entries = matrix[self.free][:, self.free].tocoo()
        offsets = entries.row - entries.col
        below, above = offsets.max(), -offsets.min()
        band = np.zeros((below + above + 1, len(self.free)), order="F")
        band[above + offsets, entries.col] = entries.data
        step = np.zeros(len(residual))
        step[self.free] = solve_banded((below, above), band, residual[self.free], check_finite=False)
        return step

    def on_grid(self, state: np.ndarray) -> Solution:
        """`state` on a grid. Velocities are known at the cells' corners and midpoints, and pressures at the corners."""
        z, along = np.unique(self.basis.doflocs[0].round(9), return_inverse=True)
        r, across = np.unique(self.basis.doflocs[1].round(9), return_inverse=True)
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

        open_area = integral(np.where(np.isnan(pressure), np.nan, 1.0))
        flux = integral(axial) / (RADIUS**2 / 2)
        return Solution(z[::2], r, axial, radial, pressure, flux, mean_pressure=integral(pressure) / open_area)
