import numpy as np
import pandas as pd

from fusionlens.inputs.imaging.outlines import PictureNorm, plain_views
from fusionlens.inputs.norms import Observed


def photos(count, seed):
    """Reddish blotches, with no right way up."""
    rng = np.random.default_rng(seed)
    tints = rng.normal([180, 140, 120], 6, (count, 3)) * rng.uniform(0.6, 1.1, (count, 1))
    blotches = rng.normal(0, 12, (count, 1, 4, 4)).repeat(4, 2).repeat(4, 3)
    return (tints[..., None, None] + blotches).clip(0, 255).astype(np.uint8)


def observed(pictures):
    rows = np.arange(len(pictures))
    table = pd.DataFrame(index=rows)
    return Observed("photo", table, rows, rows < 0, table, views=plain_views(pictures))


def test_grey_and_inverted_photos_are_flagged_and_turned_ones_are_not():
    norm, new = PictureNorm.fit(observed(photos(200, 0)), np.ones(200, bool)), photos(200, 1)

    def share_flagged(pictures):
        return len(dict(norm.faults(observed(pictures)))) / len(pictures)

    assert share_flagged(new[:, :1].repeat(3, 1)) == share_flagged(255 - new) == 1
    assert max(share_flagged(new), share_flagged(np.rot90(new, 1, (2, 3)))) <= 0.02
