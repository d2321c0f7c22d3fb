"""One colour scale for all maps, on which an ignored image is blank.

Maps are coloured by density: the contribution that the image would have if all of it counted as much as that spot.
Unlike a pixel's share, that does not depend on the map's resolution.
"""

from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RAISES = "#D55E00"
LOWERS = "#0072B2"
OPACITY = 0.7  # at full colour, so that the picture still shows

LEAST_SCALE = 0.25  # without a floor, the scale would shrink until the noise of an ignored image looked decisive
_UNSATURATED = 0.9  # the share of maps whose peak is within the scale
_PANELS_A_ROW = 3


def density(maps: np.ndarray) -> np.ndarray:
    """Maps (..., height, width) in the unit of the colour scale."""
    return maps * (maps.shape[-2] * maps.shape[-1])


def shared_scale(maps: np.ndarray) -> float:
    """The density that gets full colour, for all of these maps (rows, height, width).

    >>> shared_scale(np.zeros((3, 7, 7))), shared_scale(np.full((3, 2, 2), -0.5))
    (0.25, 2.0)
    """
    peaks = np.maximum(maps.max((1, 2)), -maps.min((1, 2))) * (maps.shape[1] * maps.shape[2])
    drawn = peaks[peaks > 0]
    return max(LEAST_SCALE, float(np.quantile(drawn, _UNSATURATED))) if len(drawn) else LEAST_SCALE


def coloured(one_map: np.ndarray, scale: float) -> np.ndarray:
    """A map (height, width) as red, green, blue and opacity, to lay over its picture: uint8 (height, width, 4).

    >>> coloured(np.array([[0.5, 0.0]]), scale=1.0)[0, :, 3].tolist()
    [178, 0]
    """
    strength = density(one_map) / scale
    colours = np.where(strength[..., None] > 0, _channels(RAISES), _channels(LOWERS))
    opacity = np.rint(255 * OPACITY * np.minimum(np.abs(strength), 1))
    return np.dstack([colours, opacity]).astype(np.uint8)


def overlays(pictures: np.ndarray, maps: np.ndarray, titles: Sequence[str], scale: float) -> "Figure":
    """A panel for each of the grey `pictures`, with its map over it. The two may differ in resolution."""
    from fusionlens.plotting import figure

    columns = min(len(maps), _PANELS_A_ROW)
    rows = ceil(len(maps) / columns)
    with figure(rows, columns, size=(2.2 * columns, 2.5 * rows), squeeze=False) as (fig, axes):
        for ax in axes.flat:
            ax.set_axis_off()
        for ax, picture, one_map, title in zip(axes.flat, pictures, maps, titles, strict=False):
            extent = 0, one_map.shape[1], one_map.shape[0], 0
            margin = np.ptp(picture) / 4  # colour shows badly on black and on white
            greys = {"cmap": "gray", "vmin": picture.min() - margin, "vmax": picture.max() + margin}
            ax.imshow(picture, extent=extent, interpolation="bicubic", **greys)
            ax.imshow(coloured(one_map, scale), extent=extent, interpolation="bilinear")
            ax.set_title(title)
    return fig


def legend(scale: float, towards: str) -> str:
    """What the colours mean, in two sentences.

    Args:
        scale: the density that gets full colour.
        towards: the outcome whose chance the maps explain.

    Returns:
        The text.

    Example:
        >>> legend(0.5, "“effusion”")[:65]
        'Orange marks what raised the chance of “effusion”, and blue what '
    """
    return (
        f"Orange marks what raised the chance of {towards}, and blue what lowered it. All maps share one scale: a "
        f"tenth of a picture in full colour is worth {10 * scale:.2g} points or more, and an ignored image stays blank."
    )


def _channels(colour: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(colour.removeprefix("#")), np.uint8)
