"""The schema of a study file."""

from fusionlens.study.inputs import CategoryInput, ImageInput, Input, NumberInput
from fusionlens.study.schema import Study
from fusionlens.study.section import Section

__all__ = ["CategoryInput", "ImageInput", "Input", "NumberInput", "Section", "Study"]
