"""Many small pictures on one sheet."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

_CAPTION = 28  # pixels, for two lines
_GAP = 4


def sheet(pictures: Sequence[np.ndarray], captions: Sequence[str], side: int, across: int) -> Image.Image:
    """A grid, `across` pictures wide. Each picture is (1 or 3, rows, columns) from 0 to 1, and is shown `side` wide.

    >>> sheet([np.zeros((1, 8, 8))] * 3, ["a", "b", "c"], side=100, across=2).size
    (208, 264)
    """
    width = side + _GAP
    height = side + _CAPTION + _GAP
    mode = "RGB" if len(pictures[0]) == 3 else "L"
    page = Image.new(mode, (min(len(pictures), across) * width, math.ceil(len(pictures) / across) * height), "white")
    for place, (picture, caption) in enumerate(zip(pictures, captions, strict=True)):
        eight_bit = np.rint(np.moveaxis(picture, 0, -1) * 255).astype(np.uint8)
        thumbnail = Image.fromarray(eight_bit if mode == "RGB" else eight_bit[..., 0])
        tile = Image.new(mode, (side, side + _CAPTION), "white")
        tile.paste(thumbnail.resize((side, side), Image.Resampling.BILINEAR))
        ImageDraw.Draw(tile).text((1, side + 1), caption, fill="black", font_size=11, spacing=2)
        row, column = divmod(place, across)
        page.paste(tile, (column * width + _GAP // 2, row * height + _GAP // 2))
    return page


def mosaic(pictures: np.ndarray, side: int) -> np.ndarray:
    """Stored pictures (pictures, channels, size, size), row by row in one square: (channels, side, side), uint8.

    >>> mosaic(np.full((3, 1, 8, 8), 255, np.uint8), side=2).tolist()
    [[[255, 255], [255, 0]]]
    """
    count, channels, size, _ = pictures.shape
    across = math.ceil(math.sqrt(count))
    tiles = np.zeros((across**2, channels, size, size), np.uint8)
    tiles[:count] = pictures // (np.iinfo(pictures.dtype).max // 255)
    planes = tiles.reshape(across, across, channels, size, size).transpose(2, 0, 3, 1, 4)
    planes = planes.reshape(channels, across * size, across * size)
    return np.array([Image.fromarray(plane).resize((side, side), Image.Resampling.BOX) for plane in planes])
