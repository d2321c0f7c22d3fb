"""The `breast` source: contrast-enhanced MRI exams, reduced to one subtraction MIP a breast."""

from fusionlens.sources.breast.exam import breast_mips
from fusionlens.sources.breast.projection import BreastMip
from fusionlens.sources.breast.source import files, index

__all__ = ["BreastMip", "breast_mips", "files", "index"]
