"""The `synthetic` source: ten problems whose true input importance is known (Azmat 2023, chapter 4)."""

from fusionlens.simulation.known_importance.problems import PROBLEMS
from fusionlens.simulation.known_importance.source import INPUTS, Draw, draw, files, index

__all__ = ["INPUTS", "PROBLEMS", "Draw", "draw", "files", "index"]
