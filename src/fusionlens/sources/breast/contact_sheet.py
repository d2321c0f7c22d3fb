"""Pages of thumbnails, to check by eye that each MIP shows one enhancing breast."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from fusionlens.inputs.imaging.decoding import resize
from fusionlens.storage.atomic import atomic_write

_ACROSS, _PAGE = 10, 100
_PICTURE, _CAPTION, _GAP = 144, 28, 4


def write_contact_sheet(pictures: pd.Series, captions: pd.Series, folder: Path) -> None:
    """Write page-001.png and so on for the .npy `pictures`. They show patients, so they belong in no report."""
    pages = set()
    for start in range(0, len(pictures), _PAGE):
        shown = list(zip(pictures.iloc[start : start + _PAGE], captions.iloc[start : start + _PAGE], strict=True))
        width, height = _PICTURE + _GAP, _PICTURE + _CAPTION + _GAP
        page = Image.new("L", (min(len(shown), _ACROSS) * width, -(-len(shown) // _ACROSS) * height), 255)
        for at, (picture, caption) in enumerate(shown):
            tile = Image.new("L", (_PICTURE, _PICTURE + _CAPTION), 255)
            tile.paste(Image.fromarray(np.rint(resize(np.load(picture), _PICTURE) * 255).astype(np.uint8)))
            ImageDraw.Draw(tile).text((1, _PICTURE + 1), caption, fill=0, font_size=11, spacing=2)
            page.paste(tile, (at % _ACROSS * width + _GAP // 2, at // _ACROSS * height + _GAP // 2))
        pages.add(file := folder / f"page-{start // _PAGE + 1:03}.png")
        with atomic_write(file) as partial:
            page.save(partial, compress_level=1)
    for stale in set(folder.glob("page-*.png")) - pages:
        stale.unlink(missing_ok=True)
