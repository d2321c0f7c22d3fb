"""The schema of a study file."""

from fusionlens.inputs import CategoryInput, ImageInput, Input, NumberInput
from fusionlens.section import Section
from fusionlens.study.schema import Study

__all__ = ["CategoryInput", "ImageInput", "Input", "NumberInput", "Section", "Study"]
