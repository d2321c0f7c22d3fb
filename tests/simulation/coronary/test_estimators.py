import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusionlens.simulation.coronary import Physiology, ffr_geometric, ffr_normal_flow, ffr_patient_flow
from fusionlens.simulation.coronary.estimators import stenosis_loss_pa


@pytest.mark.parametrize(("ratio", "flow", "loss"), [(0.5, 0.04, 44), (0.3, 0.08, 964), (0.25, 0.161, 6432)])
def test_worked_losses(ratio, flow, loss):
    assert stenosis_loss_pa(flow, ratio * 4.6, 4.6, 10) == pytest.approx(loss, abs=1)


@given(st.floats(0.01, 0.3), st.floats(0.2, 1), st.floats(2, 6), st.floats(1, 30))
def test_equals_the_equations_in_si_units(u, ratio, d0_mm, l1_mm):
    d0, d1, l1, a = d0_mm / 1e3, ratio * d0_mm / 1e3, l1_mm / 1e3, ratio**-2
    reynolds, kv = 1050 * u * d0 / 0.0028, 32 * (0.83 * l1 + 1.64 * d1) / d0 * a**2
    drop = 1050 * u**2 * (kv / reynolds + 1.52 / 2 * (a - 1) ** 2)
    p1 = 13332.2 - 32 * 0.0028 * 0.020 * u / d0**2
    assert ffr_patient_flow(u, ratio * d0_mm, d0_mm, l1_mm) == pytest.approx((p1 - drop) / p1)


def test_the_estimators_that_do_not_know_the_flow():
    narrow, wide, length = np.array([1.15, 2.3]), np.full(2, 4.6), np.full(2, 10.0)
    np.testing.assert_allclose(ffr_geometric(narrow, wide), [0.25, 0.5])
    assumed = ffr_normal_flow(narrow, wide, length, Physiology(normal_flow_m_s=0.1))
    np.testing.assert_allclose(assumed, ffr_patient_flow(np.full(2, 0.1), narrow, wide, length))
