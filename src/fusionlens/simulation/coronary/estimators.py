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
_DEFAULT_PHYSIOLOGY = Physiology()


def poiseuille_loss_pa(
    flow_m_s: Values,
    artery_diameter_mm: Values,
    length_mm: Values | float,
    physiology: Physiology = _DEFAULT_PHYSIOLOGY,
) -> Values:
    """The pressure lost along an open artery (Hagen-Poiseuille)."""
    return 32 * physiology.viscosity_pa_s * (length_mm / 1e3) * flow_m_s / (artery_diameter_mm / 1e3) ** 2


def stenosis_loss_pa(
    flow_m_s: Values,
    stenosis_diameter_mm: Values,
    artery_diameter_mm: Values,
    stenosis_length_mm: Values,
    physiology: Physiology = _DEFAULT_PHYSIOLOGY,
) -> Values:
    """The pressure lost across a stenosis, to friction and to the expansion behind it: dP."""
    area_ratio = (artery_diameter_mm / stenosis_diameter_mm) ** 2
    # rho U² Kv / Re is the open artery's loss over an effective length, times a².
    effective_length_mm = 0.83 * stenosis_length_mm + 1.64 * stenosis_diameter_mm
    viscous = poiseuille_loss_pa(flow_m_s, artery_diameter_mm, effective_length_mm, physiology) * area_ratio**2
    expansion = physiology.density_kg_m3 * flow_m_s**2 * EXPANSION_COEFFICIENT / 2 * (area_ratio - 1) ** 2
    return viscous + expansion


def proximal_pressure_pa(
    flow_m_s: Values, artery_diameter_mm: Values, physiology: Physiology = _DEFAULT_PHYSIOLOGY
) -> Values:
    """The pressure just before the stenosis: P1."""
    upstream = poiseuille_loss_pa(flow_m_s, artery_diameter_mm, physiology.upstream_length_mm, physiology)
    return physiology.aortic_pressure_pa - upstream


def ffr_geometric(stenosis_diameter_mm: Values, artery_diameter_mm: Values) -> Values:
    """Estimate FFR from anatomy alone, as the ratio of the diameters.

    Args:
        stenosis_diameter_mm: the diameter of the opening.
        artery_diameter_mm: the diameter of the open artery.

    Returns:
        A number, or an array for arrays.

    Example:
        >>> ffr_geometric(2.3, 4.6)
        0.5
    """
    return stenosis_diameter_mm / artery_diameter_mm


def ffr_patient_flow(
    flow_m_s: Values,
    stenosis_diameter_mm: Values,
    artery_diameter_mm: Values,
    stenosis_length_mm: Values,
    physiology: Physiology = _DEFAULT_PHYSIOLOGY,
) -> Values:
    """Estimate FFR by the pressure-loss formula, at the patient's own flow.

    Args:
        flow_m_s: the mean velocity in the open artery.
        stenosis_diameter_mm: the diameter of the opening.
        artery_diameter_mm: the diameter of the open artery.
        stenosis_length_mm: the length of the stenosis.
        physiology: the blood and the aortic pressure.

    Returns:
        A number, or an array for arrays. It is negative where the aorta could not drive that flow through that
        stenosis, as clipping would tie the ranks.

    Raises:
        ZeroDivisionError: for a diameter of zero. In an array, that entry is not finite.

    Example:
        >>> round(ffr_patient_flow(0.16, 1.38, 4.6, 10.0), 2)
        0.78
    """
    loss = stenosis_loss_pa(flow_m_s, stenosis_diameter_mm, artery_diameter_mm, stenosis_length_mm, physiology)
    return 1 - loss / proximal_pressure_pa(flow_m_s, artery_diameter_mm, physiology)


def ffr_normal_flow(
    stenosis_diameter_mm: Values,
    artery_diameter_mm: Values,
    stenosis_length_mm: Values,
    physiology: Physiology = _DEFAULT_PHYSIOLOGY,
) -> Values:
    """Estimate FFR by the pressure-loss formula, at one normal flow for everyone.

    Args:
        stenosis_diameter_mm: the diameter of the opening.
        artery_diameter_mm: the diameter of the open artery.
        stenosis_length_mm: the length of the stenosis.
        physiology: the blood and the aortic pressure, and that normal flow.

    Returns:
        A number, or an array for arrays.

    Raises:
        ZeroDivisionError: for a diameter of zero. In an array, that entry is not finite.

    Example:
        >>> ffr_normal_flow(1.38, 4.6, 10.0) == ffr_patient_flow(0.08, 1.38, 4.6, 10.0)
        True
    """
    flow_m_s = physiology.normal_flow_m_s + 0 * artery_diameter_mm  # a number or an array, as the others are
    return ffr_patient_flow(flow_m_s, stenosis_diameter_mm, artery_diameter_mm, stenosis_length_mm, physiology)


def estimates(patients: pd.DataFrame, physiology: Physiology) -> dict[str, np.ndarray]:
    """Each estimate, by name, for a table in the study's units: m/s and mm."""
    flow = patients["flow"].to_numpy(float)
    stenosis_diameter = patients["stenosis_diameter"].to_numpy(float)
    artery_diameter = patients["artery_diameter"].to_numpy(float)
    length = patients["stenosis_length"].to_numpy(float)
    return {
        "geometry": ffr_geometric(stenosis_diameter, artery_diameter),
        "normal flow": ffr_normal_flow(stenosis_diameter, artery_diameter, length, physiology),
        "patient flow": ffr_patient_flow(flow, stenosis_diameter, artery_diameter, length, physiology),
    }
