"""The `mimic_cxr` source: radiographs and findings of MIMIC-CXR-JPG, with demographics from MIMIC-IV."""

from fusionlens.sources.mimic_cxr.source import files, index

__all__ = ["files", "index"]
