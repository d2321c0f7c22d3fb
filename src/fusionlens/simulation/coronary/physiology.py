"""What all patients of the trial share, and what sets one apart."""

from dataclasses import dataclass

from pydantic import Field

from fusionlens.study import Section

PA_PER_MMHG = 133.322
HIGH_RISK_FFR = 0.8  # high risk is below this


class Physiology(Section):
    density_kg_m3: float = Field(1050, ge=500, le=2000)
    viscosity_pa_s: float = Field(0.0028, ge=0.0005, le=0.05)
    aortic_pressure_mmhg: float = Field(100, ge=20, le=300)
    upstream_length_mm: float = Field(20, ge=5, le=200)
    normal_flow_m_s: float = Field(0.080, gt=0, le=3)

    @property
    def aortic_pressure_pa(self) -> float:
        return self.aortic_pressure_mmhg * PA_PER_MMHG


@dataclass(frozen=True)
class Case:
    """A blunt plug in a straight, rigid artery. The flow is the mean velocity in the open artery."""

    flow_m_s: float
    stenosis_diameter_mm: float
    artery_diameter_mm: float
    stenosis_length_mm: float

    def __str__(self) -> str:
        return (
            f"a stenosis {self.stenosis_diameter_mm:.3g} mm wide and {self.stenosis_length_mm:g} mm long "
            f"in a {self.artery_diameter_mm:g} mm artery at {self.flow_m_s:g} m/s"
        )
