from dataclasses import replace

import numpy as np
import pytest

from fusionlens.simulation.coronary.mesh import Artery
from fusionlens.simulation.coronary.navier_stokes import solve_flow


def drop(solution):
    return solution.mean_pressure[0] - solution.mean_pressure[-1]


def test_an_open_artery_is_poiseuille_flow():
    solution = solve_flow(Artery(0.5, 2, 4, 10), reynolds=280, resolution=0.5)
    assert drop(solution) == pytest.approx(32 * 16 / 280, rel=1e-6)
    np.testing.assert_allclose(solution.axial[-1], 2 * (1 - 4 * solution.r**2), atol=1e-6)


def test_creeping_flow_through_a_narrow_plug_has_sampsons_entrance_loss():
    """A tube of radius a costs 8 mu Q L / (pi a^4), and its two ends about what an orifice does: 3 mu Q / a^3."""
    radius, length, flux = 0.05, 0.2, np.pi / 4
    solution = solve_flow(Artery(radius, length, 2, 2), reynolds=1e-3)
    ends = drop(solution) * 1e-3 - 32 * 4 - 8 * flux * length / (np.pi * radius**4)
    assert ends == pytest.approx(3 * flux / radius**3, rel=0.03)


def test_the_jet_of_a_sudden_expansion_has_the_usual_length():
    """Behind a 1:2 expansion it reattaches after about 0.044 Re upstream diameters. Here that Re is 100."""
    artery = Artery(0.25, 5, 2, 10)
    solution = solve_flow(artery, reynolds=50)
    behind = solution.z > artery.plug + 1
    near_wall, z = solution.axial[behind, -2], solution.z[behind] - artery.plug
    last = np.flatnonzero(near_wall < 0).max()
    assert np.interp(0, near_wall[last : last + 2], z[last : last + 2]) / 0.5 == pytest.approx(4.4, rel=0.05)


def test_mass_is_conserved_in_every_section_and_the_outlet_is_far_enough():
    artery = Artery(0.15, 2, 4, 20)
    solution, longer = (solve_flow(one, 70, 0.7) for one in (artery, replace(artery, downstream=40)))
    assert np.abs(solution.flux - 1).max() < 0.005
    assert drop(longer) - 32 * 20 / 70 == pytest.approx(drop(solution), rel=0.002)


def test_twice_the_resolution_splits_every_cell_in_four():
    artery = Artery(0.125, 2, 4, 70)
    assert artery.mesh(2).nelements == 4 * artery.mesh(1).nelements
