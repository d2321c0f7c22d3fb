"""The `data` of a coronary study."""

from itertools import product
from typing import Annotated, Self

from pydantic import Field, model_validator

from fusionlens.simulation.coronary.physiology import Case, Physiology
from fusionlens.sources.table import FileSettings

MAX_CASES = 1_000
Noise = Annotated[float, Field(ge=0, le=0.5)]


class CoronarySettings(FileSettings):
    # The reference patients are every combination of these, so that flow says nothing about anatomy.
    flows_m_s: tuple[Annotated[float, Field(ge=0.001, le=3)], ...] = (0.040, 0.080, 0.120, 0.161)
    diameter_ratios: tuple[Annotated[float, Field(ge=0.05, le=0.95)], ...] = (0.25, 0.275, 0.30, 0.35, 0.45)
    stenosis_lengths_mm: tuple[Annotated[float, Field(ge=0.5, le=100)], ...] = (5, 10, 15)
    artery_diameter_mm: float = Field(4.6, ge=1, le=10)
    physiology: Physiology = Physiology()
    resolution: float = Field(1, ge=0.5, le=2)  # 2 halves the sides of the mesh's cells

    population: int = Field(10_000, ge=10, le=1_000_000)
    prevalence: float = Field(0.63, ge=0.01, le=0.99)
    noise: Noise = 0.10  # of the measurements that the model learns from
    seed: int = Field(0, ge=0)

    # For a table of the user's own results, named by `source`, as are the `FileSettings`
    ffr: str = "ffr"
    patient: str = "patient"

    @model_validator(mode="after")
    def _limit_cases(self) -> Self:
        count = len(self.flows_m_s) * len(self.diameter_ratios) * len(self.stenosis_lengths_mm)
        if not 0 < count <= MAX_CASES:
            raise ValueError(f"the flows, ratios and lengths make {count:,} cases; 1 to {MAX_CASES:,} are allowed")
        return self

    def cases(self) -> list[Case]:
        """Every distinct combination of the flows, diameter ratios and lengths."""
        diameter = self.artery_diameter_mm
        grid = dict.fromkeys(product(self.flows_m_s, self.diameter_ratios, self.stenosis_lengths_mm))
        return [Case(flow, ratio * diameter, diameter, float(length)) for flow, ratio, length in grid]
