"""The true FFR of a case, from its Navier-Stokes solution. Solutions are kept on disk until their settings change."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from joblib import Parallel, delayed

from fusionlens.errors import InputError
from fusionlens.progress import progress
from fusionlens.simulation.coronary.estimators import poiseuille_loss_pa, proximal_pressure_pa
from fusionlens.simulation.coronary.mesh import Artery
from fusionlens.simulation.coronary.navier_stokes import NotConverged, Solution, solve_flow
from fusionlens.simulation.coronary.physiology import Case, Physiology
from fusionlens.storage.atomic import atomic_write

MAX_THROAT_REYNOLDS = 2300
_RECOVERY = 0.06  # artery diameters of run-out for each unit of throat Reynolds number; the jet reattaches by 0.04


@dataclass(frozen=True)
class SolvedCase:
    """A solved case in physical units. The plug starts at z = 0, and velocities are NaN inside it."""

    case: Case
    z_mm: np.ndarray
    r_mm: np.ndarray
    axial_m_s: np.ndarray  # (z, r)
    pressure_pa: np.ndarray  # the mean over each cross-section
    ffr: float  # once the jet has given back what pressure it can
    mass_error: float  # the largest relative error of the flux through any cross-section


def simulate(case: Case, physiology: Physiology, resolution: float = 1, cache: Path | None = None) -> SolvedCase:
    """Solve the flow through one stenosis, and take its true FFR from the pressure.

    Args:
        case: the stenosis and its flow.
        physiology: the blood and the aortic pressure.
        resolution: of the mesh. 2 halves the sides of its cells, and takes about ten times as long.
        cache: a folder in which solutions are kept, so that none is solved twice.

    Returns:
        The `ffr`, with the velocities and pressures behind it.

    Raises:
        InputError: if the flow would not be laminar, does not converge, or needs more pressure than the aorta has.

    Example:
        >>> mild = Case(flow_m_s=0.04, stenosis_diameter_mm=2.3, artery_diameter_mm=4.6, stenosis_length_mm=10)
        >>> round(simulate(mild, Physiology(), resolution=0.5).ffr, 3)
        0.997
    """
    artery, reynolds = _dimensionless(case, physiology)
    file = None if cache is None else cache / _file_name(artery, reynolds, resolution)
    solution = None if file is None else _read_solution(file)
    if solution is None:
        try:
            solution = solve_flow(artery, reynolds, resolution)
        except NotConverged as error:
            raise InputError(f"The flow did not converge for {case}: {error}. Raise `data.resolution`.") from error
        if file is not None:
            with atomic_write(file) as partial:
                np.savez(partial, **vars(solution))
    return _in_units(solution, case, physiology)


def simulate_all(cases: Sequence[Case], physiology: Physiology, resolution: float, cache: Path) -> list[SolvedCase]:
    """`simulate` for each of `cases`. Those that `cache` lacks are solved in parallel."""
    names = {case: _file_name(*_dimensionless(case, physiology), resolution) for case in cases}
    # The hardest first: they fail soonest, and no worker is left alone with one at the end.
    unsolved = sorted(
        (case for case, name in names.items() if not (cache / name).exists()),
        key=lambda case: case.stenosis_diameter_mm / case.flow_m_s,
    )
    flows = {}
    if len(unsolved) > 1:
        jobs = (delayed(simulate)(case, physiology, resolution, cache) for case in unsolved)
        solved = Parallel(n_jobs=-1, return_as="generator")(jobs)
        flows = {flow.case: flow for flow in progress(solved, "Solving blood flow", len(unsolved))}
    return [flows.get(case) or simulate(case, physiology, resolution, cache) for case in cases]


def _dimensionless(case: Case, physiology: Physiology) -> tuple[Artery, float]:
    """The artery in its own diameters, and its Reynolds number."""
    diameter = case.artery_diameter_mm
    ratio = case.stenosis_diameter_mm / diameter
    reynolds = physiology.density_kg_m3 * case.flow_m_s * diameter / 1e3 / physiology.viscosity_pa_s
    if reynolds / ratio > MAX_THROAT_REYNOLDS:
        raise InputError(
            f"The flow is not laminar for {case}: the Reynolds number in the stenosis is {reynolds / ratio:,.0f}, "
            f"and the solver's limit is {MAX_THROAT_REYNOLDS:,}. Lower the flow or widen the stenosis."
        )
    artery = Artery(
        throat=ratio / 2,
        plug=case.stenosis_length_mm / diameter,
        upstream=physiology.upstream_length_mm / diameter,
        downstream=5 + _RECOVERY * reynolds / ratio,
    )
    return artery, reynolds


def _file_name(artery: Artery, reynolds: float, resolution: float) -> str:
    """A digest of all that a solution depends on, the solver's code included."""
    solver = [(files(__package__) / name).read_bytes() for name in ("mesh.py", "navier_stokes.py")]
    numbers = [float(number) for number in (*vars(artery).values(), reynolds, resolution)]
    return sha256(repr((numbers, solver)).encode()).hexdigest()[:24] + ".npz"


def _read_solution(file: Path) -> Solution | None:
    try:
        with file.open("rb") as stream:
            arrays = np.lib.npyio.NpzFile(stream)
            return Solution(*(arrays[field.name] for field in fields(Solution)))
    except (FileNotFoundError, BadZipFile):  # a damaged solution is simply solved again
        return None


def _in_units(solution: Solution, case: Case, physiology: Physiology) -> SolvedCase:
    """A dimensionless solution in millimetres, metres a second and pascals, with its FFR."""
    speed = case.flow_m_s
    diameter = case.artery_diameter_mm
    z_mm = solution.z * diameter
    pressure_drop = (solution.mean_pressure[0] - solution.mean_pressure) * physiology.density_kg_m3 * speed**2
    # The friction of the open stretches is no part of the stenosis, and would tie FFR to the length of the mesh.
    open_mm = float(np.ptp(z_mm)) - case.stenosis_length_mm
    loss = float(pressure_drop[-1]) - poiseuille_loss_pa(speed, diameter, open_mm, physiology)
    ffr = 1 - loss / proximal_pressure_pa(speed, diameter, physiology)
    if not 0 < ffr <= 1:
        raise InputError(
            f"{physiology.aortic_pressure_mmhg:g} mmHg cannot drive the flow for {case} (FFR would be {ffr:.2f}). "
            "Lower the flow or widen the stenosis."
        )
    return SolvedCase(
        case=case,
        z_mm=z_mm,
        r_mm=solution.r * diameter,
        axial_m_s=solution.axial * speed,
        pressure_pa=physiology.aortic_pressure_pa - pressure_drop,
        ffr=ffr,
        mass_error=float(np.abs(solution.flux - 1).max()),
    )
