"""What all patients of the trial share, and what sets one apart."""

from dataclasses import dataclass

from pydantic import Field

from fusionlens.section import Section

PA_PER_MMHG = 133.322
HIGH_RISK_FFR = 0.8  # high risk is below this


class Physiology(Section):
    """The blood and the pressure that all patients of the trial share.

    Args:
        density_kg_m3: of blood.
        viscosity_pa_s: of blood.
        aortic_pressure_mmhg: the pressure at the artery's inlet.
        upstream_length_mm: the length of artery before the stenosis.
        normal_flow_m_s: the flow that `ffr_normal_flow` assumes for everyone.

    Raises:
        ValueError: for an unknown setting, or a value that no patient has.

    Example:
        >>> round(Physiology(aortic_pressure_mmhg=90).aortic_pressure_pa)
        11999
    """

    density_kg_m3: float = Field(1050, ge=500, le=2000)
    viscosity_pa_s: float = Field(0.0028, ge=0.0005, le=0.05)
    aortic_pressure_mmhg: float = Field(100, ge=20, le=300)
    upstream_length_mm: float = Field(20, ge=5, le=200)
    normal_flow_m_s: float = Field(0.080, gt=0, le=3)

    @property
    def aortic_pressure_pa(self) -> float:
        """The aortic pressure in pascals."""
        return self.aortic_pressure_mmhg * PA_PER_MMHG


@dataclass(frozen=True)
class Case:
    """One stenosis: a blunt plug in a straight, rigid artery.

    Args:
        flow_m_s: the mean velocity in the open artery.
        stenosis_diameter_mm: the diameter of the opening that the plug leaves.
        artery_diameter_mm: the diameter of the open artery.
        stenosis_length_mm: the length of the plug.

    Example:
        >>> print(Case(flow_m_s=0.08, stenosis_diameter_mm=1.38, artery_diameter_mm=4.6, stenosis_length_mm=10))
        a stenosis 1.38 mm wide and 10 mm long in a 4.6 mm artery at 0.08 m/s
    """

    flow_m_s: float
    stenosis_diameter_mm: float
    artery_diameter_mm: float
    stenosis_length_mm: float

    def __str__(self) -> str:
        return (
            f"a stenosis {self.stenosis_diameter_mm:.3g} mm wide and {self.stenosis_length_mm:g} mm long "
            f"in a {self.artery_diameter_mm:g} mm artery at {self.flow_m_s:g} m/s"
        )
