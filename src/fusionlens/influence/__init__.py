"""Which past patients a prediction rests on, and the explanations that AVA builds from them."""

from fusionlens.influence.anchors import Anchors
from fusionlens.influence.function import Influence

__all__ = ["Anchors", "Influence"]
