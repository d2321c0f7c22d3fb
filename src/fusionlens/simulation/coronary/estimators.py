"""Three estimates of fractional flow reserve (FFR), from less to more knowledge of the patient.

The pressure loss is that of Young and Tsai, with the coefficients of Seeley and Young. With a = (D0 / D1)²:

    Re = rho U D0 / mu        Kv = 32 (0.83 L1 + 1.64 D1) / D0 * a²        Kt = 1.52
    dP = rho U² (Kv / Re + Kt / 2 * (a - 1)²)        P1 = P0 - 32 mu L0 U / D0²        FFR = (P1 - dP) / P1

Every function takes numbers or arrays.
"""

from typing import TypeVar

import numpy as np
import pandas as pd

from fusionlens.simulation.coronary.physiology import Physiology

Values = TypeVar("Values", float, np.ndarray)

EXPANSION_COEFFICIENT = 1.52
_USUAL = Physiology()


def poiseuille_loss_pa(
    flow_m_s: Values, artery_diameter_mm: Values, length_mm: Values | float, physiology: Physiology = _USUAL
) -> Values:
    """The pressure lost along an open artery (Hagen-Poiseuille)."""
    return 32 * physiology.viscosity_pa_s * (length_mm / 1e3) * flow_m_s / (artery_diameter_mm / 1e3) ** 2


def stenosis_loss_pa(
    flow_m_s: Values,
    stenosis_diameter_mm: Values,
    artery_diameter_mm: Values,
    stenosis_length_mm: Values,
    physiology: Physiology = _USUAL,
) -> Values:
    area_ratio = (artery_diameter_mm / stenosis_diameter_mm) ** 2
    # rho U² Kv / Re is the open artery's loss over an effective length, times a².
    effective_length_mm = 0.83 * stenosis_length_mm + 1.64 * stenosis_diameter_mm
    viscous = poiseuille_loss_pa(flow_m_s, artery_diameter_mm, effective_length_mm, physiology) * area_ratio**2
    return viscous + physiology.density_kg_m3 * flow_m_s**2 * EXPANSION_COEFFICIENT / 2 * (area_ratio - 1) ** 2


def proximal_pressure_pa(flow_m_s: Values, artery_diameter_mm: Values, physiology: Physiology = _USUAL) -> Values:
    upstream = poiseuille_loss_pa(flow_m_s, artery_diameter_mm, physiology.upstream_length_mm, physiology)
    return physiology.aortic_pressure_pa - upstream


def ffr_geometric(stenosis_diameter_mm: Values, artery_diameter_mm: Values) -> Values:
    return stenosis_diameter_mm / artery_diameter_mm


def ffr_patient_flow(
    flow_m_s: Values,
    stenosis_diameter_mm: Values,
    artery_diameter_mm: Values,
    stenosis_length_mm: Values,
    physiology: Physiology = _USUAL,
) -> Values:
    """Negative where the aorta could not drive that flow through that stenosis: clipping would tie the ranks."""
    loss = stenosis_loss_pa(flow_m_s, stenosis_diameter_mm, artery_diameter_mm, stenosis_length_mm, physiology)
    return 1 - loss / proximal_pressure_pa(flow_m_s, artery_diameter_mm, physiology)


def ffr_normal_flow(
    stenosis_diameter_mm: Values,
    artery_diameter_mm: Values,
    stenosis_length_mm: Values,
    physiology: Physiology = _USUAL,
) -> Values:
    flow_m_s = physiology.normal_flow_m_s + 0 * artery_diameter_mm
    return ffr_patient_flow(flow_m_s, stenosis_diameter_mm, artery_diameter_mm, stenosis_length_mm, physiology)


def estimates(patients: pd.DataFrame, physiology: Physiology) -> dict[str, np.ndarray]:
    """Each estimate, by name, for a table in the study's units: m/s and mm."""
    flow, narrow, wide, length = (
        patients[name].to_numpy(float) for name in ("flow", "stenosis_diameter", "artery_diameter", "stenosis_length")
    )
    return {
        "geometry": ffr_geometric(narrow, wide),
        "normal flow": ffr_normal_flow(narrow, wide, length, physiology),
        "patient flow": ffr_patient_flow(flow, narrow, wide, length, physiology),
    }
