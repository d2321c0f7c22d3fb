"""Where in an image a model looked: signed maps that add up to the image's contribution."""

from fusionlens.heat_maps.colours import legend
from fusionlens.heat_maps.results import HeatMaps

__all__ = ["HeatMaps", "legend"]
