"""The coronary solver's accuracy, and the time of the 60 reference patients."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Result, seconds
from fusionlens.simulation.coronary import simulate
from fusionlens.simulation.coronary.cfd import simulate_all
from fusionlens.simulation.coronary.estimators import poiseuille_loss_pa
from fusionlens.simulation.coronary.settings import CoronarySettings
from fusionlens.study.loading import load_study, source_settings


def main() -> Iterator[Result]:
    settings = source_settings(CoronarySettings, load_study("cad"))
    cases, physiology = settings.cases(), settings.physiology
    with TemporaryDirectory() as folder:

        def solve() -> list:
            return simulate_all(cases, physiology, 1, Path(folder))

        first = seconds(solve, repeats=1)
        again = seconds(solve, repeats=1)
        flows = solve()
    yield Result(f"{len(cases)} cases", f"{first:.0f} s; {again:.1f} s when reused", "about 120 s", first <= 120)

    leak = max(flow.mass_error for flow in flows)
    yield Result("Mass error, worst section of any case", f"{leak:.2%}", "0.5%", leak <= 0.005)

    hardest = min(flows, key=lambda flow: flow.ffr)
    case = hardest.case
    clear = simulate(replace(case, stenosis_diameter_mm=case.artery_diameter_mm), physiology)
    exact = poiseuille_loss_pa(case.flow_m_s, case.artery_diameter_mm, clear.z_mm[-1] - clear.z_mm[0], physiology)
    error = abs((clear.pressure_pa[0] - clear.pressure_pa[-1]) / exact - 1)
    yield Result("Open artery against Hagen-Poiseuille", f"relative error {error:.0e}", "0.5%", error <= 0.005)

    finer = simulate(case, physiology, resolution=2)
    moved = abs(finer.ffr - hardest.ffr)
    measured = f"{moved:.4f} (FFR {hardest.ffr:.4f} to {finer.ffr:.4f})"
    yield Result("Halving the mesh size in the hardest case", measured, "under 0.01", moved < 0.01)
