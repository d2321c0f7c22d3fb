"""The `coronary` source: a virtual trial of coronary stenoses (Azmat 2023, chapter 3)."""

from fusionlens.simulation.coronary.cfd import simulate
from fusionlens.simulation.coronary.estimators import ffr_geometric, ffr_normal_flow, ffr_patient_flow
from fusionlens.simulation.coronary.physiology import Case, Physiology
from fusionlens.simulation.coronary.source import files, index

__all__ = ["Case", "Physiology", "ffr_geometric", "ffr_normal_flow", "ffr_patient_flow", "files", "index", "simulate"]
