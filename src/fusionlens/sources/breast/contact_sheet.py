"""Pages of thumbnails, to check by eye that each MIP shows one enhancing breast."""

from pathlib import Path

import numpy as np
import pandas as pd

from fusionlens.inputs.imaging.sheets import sheet
from fusionlens.storage.atomic import atomic_write

_ACROSS = 10  # thumbnails
_PER_PAGE = 100
_SIDE = 144  # pixels


def write_contact_sheet(pictures: pd.Series, captions: pd.Series, folder: Path) -> None:
    """Write page-001.png and so on for the .npy `pictures`. They show patients, so they belong in no report."""
    written = set()
    for number, start in enumerate(range(0, len(pictures), _PER_PAGE), 1):
        on_page = slice(start, start + _PER_PAGE)
        mips = [np.load(picture)[None] for picture in pictures.iloc[on_page]]
        file = folder / f"page-{number:03}.png"
        with atomic_write(file) as partial:
            sheet(mips, captions.iloc[on_page].tolist(), _SIDE, _ACROSS).save(partial, compress_level=1)
        written.add(file)
    for stale in set(folder.glob("page-*.png")) - written:
        stale.unlink(missing_ok=True)
