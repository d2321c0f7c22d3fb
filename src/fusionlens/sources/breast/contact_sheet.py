"""Pages of thumbnails, to check by eye that each MIP shows one enhancing breast."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from fusionlens.inputs.imaging.decoding import resize
from fusionlens.storage.atomic import atomic_write

_ACROSS = 10  # thumbnails
_PER_PAGE = 100
_PICTURE = 144  # pixels
_CAPTION = 28
_GAP = 4


def write_contact_sheet(pictures: pd.Series, captions: pd.Series, folder: Path) -> None:
    """Write page-001.png and so on for the .npy `pictures`. They show patients, so they belong in no report."""
    entries = list(zip(pictures, captions, strict=True))
    written = set()
    for number, start in enumerate(range(0, len(entries), _PER_PAGE), 1):
        tiles = [_tile(picture, caption) for picture, caption in entries[start : start + _PER_PAGE]]
        file = folder / f"page-{number:03}.png"
        with atomic_write(file) as partial:
            _page(tiles).save(partial, compress_level=1)
        written.add(file)
    for stale in set(folder.glob("page-*.png")) - written:
        stale.unlink(missing_ok=True)


def _tile(picture: str, caption: str) -> Image.Image:
    thumbnail = np.rint(resize(np.load(picture), _PICTURE) * 255).astype(np.uint8)
    tile = Image.new("L", (_PICTURE, _PICTURE + _CAPTION), 255)
    tile.paste(Image.fromarray(thumbnail))
    ImageDraw.Draw(tile).text((1, _PICTURE + 1), caption, fill=0, font_size=11, spacing=2)
    return tile


def _page(tiles: list[Image.Image]) -> Image.Image:
    width = _PICTURE + _GAP
    height = _PICTURE + _CAPTION + _GAP
    columns = min(len(tiles), _ACROSS)
    rows = math.ceil(len(tiles) / _ACROSS)
    page = Image.new("L", (columns * width, rows * height), 255)
    for place, tile in enumerate(tiles):
        row, column = divmod(place, _ACROSS)
        page.paste(tile, (column * width + _GAP // 2, row * height + _GAP // 2))
    return page
