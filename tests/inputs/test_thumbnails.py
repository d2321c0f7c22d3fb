from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from fusionlens.inputs import ImageInput
from fusionlens.inputs.thumbnails import Thumbnails, has_pictures, pictures_at
from fusionlens.storage import records
from tests.inputs.toy_trace import TraceInput


@pytest.mark.parametrize(("channels", "stored_type"), [(1, np.uint8), (1, np.uint16), (3, np.uint16)])
def test_each_row_gets_its_own_picture_back_from_storage(channels, stored_type, tmp_path):
    spec = ImageInput(kind="image", size=32, channels=channels)
    greys = np.array([0.1, 0.5, 1.0])
    arrays = (greys[:, None, None, None] * np.ones(spec.shape) * np.iinfo(stored_type).max).astype(stored_type)
    positions = np.tile([2, -1, 0, 1, 2], 60)  # more than are read at once
    records.save(Thumbnails.of(pictures_at(spec, arrays, positions, 16), 16), tmp_path)
    thumbnails = records.load(Thumbnails, tmp_path)
    for row, position in enumerate(positions):
        if position < 0:
            assert thumbnails[row] == b""
        else:
            picture = Image.open(BytesIO(thumbnails[row]))
            assert (picture.size, len(picture.getbands())) == ((16, 16), channels)
            assert np.mean(picture) == pytest.approx(255 * greys[position], abs=2)


def test_only_a_kind_that_draws_its_files_has_pictures():
    assert has_pictures(ImageInput(kind="image"))
    assert not has_pictures(TraceInput(kind="trace"))
