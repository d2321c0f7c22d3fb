import pytest
from joblib import parallel_config

from fusionlens.errors import InputError
from fusionlens.simulation.coronary import Case, Physiology, cfd, ffr_patient_flow, navier_stokes, simulate

MILD = Case(0.04, 2.3, 4.6, 10)


def test_a_mild_stenosis_is_near_the_empirical_formula():
    flow = simulate(MILD, Physiology(), 0.5)
    assert 1 - flow.ffr == pytest.approx(1 - ffr_patient_flow(0.04, 2.3, 4.6, 10), rel=0.06)
    assert flow.pressure_pa[0] == pytest.approx(13332.2)


def test_cases_are_solved_again_only_when_the_flow_would_change(tmp_path, monkeypatch):
    solved, solve = [], cfd.solve_flow
    monkeypatch.setattr(cfd, "solve_flow", lambda *arguments: solved.append(1) or solve(*arguments))
    cases = [MILD, Case(0.02, 2.3, 4.6, 10)]

    def run(**physiology):
        solved.clear()
        with parallel_config("sequential"):
            return [flow.ffr for flow in cfd.simulate_all(cases, Physiology(**physiology), 0.5, tmp_path)], len(solved)

    first, count = run()
    assert count == 2
    assert run() == (first, 0)
    lower, count = run(aortic_pressure_mmhg=80)
    assert count == 0 and lower[0] < first[0]
    next(tmp_path.iterdir()).write_bytes(b"damaged")
    assert run() == (first, 1)
    assert run(viscosity_pa_s=0.004)[1] == 2


def test_a_case_that_does_not_converge_is_named_and_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(navier_stokes, "TOLERANCE", 0)
    monkeypatch.setattr(navier_stokes, "_MAX_STAGES", 2)
    with pytest.raises(InputError, match=r"did not converge for a stenosis 2\.3 mm wide and 10 mm long .* 0\.04 m/s"):
        simulate(MILD, Physiology(), 0.5, tmp_path)
    assert not list(tmp_path.iterdir())


def test_unphysical_cases_are_refused():
    with pytest.raises(InputError, match="not laminar"):
        simulate(Case(0.5, 1.15, 4.6, 10), Physiology())
    with pytest.raises(InputError, match="cannot drive the flow"):
        simulate(Case(0.04, 1, 4.6, 50), Physiology(viscosity_pa_s=0.04), 0.5)
