from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom.data import get_testdata_file
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut

from tests.inputs.imaging.exports import PICTURE, brightness, deep, dicom, item, pillow


@pytest.mark.parametrize(
    ("kind", "value", "tags"),
    [
        ("MONOCHROME2", -2000, {"PixelPaddingValue": -2000, "Modality": "MR"}),
        ("MONOCHROME2", -1990, {"PixelPaddingValue": -2000, "PixelPaddingRangeLimit": -1500}),
        ("MONOCHROME2", 30000, {"PixelPaddingValue": 30000}),
        ("MONOCHROME1", 0, {"PixelPaddingValue": 0, "WindowCenter": 2048, "WindowWidth": 4096}),
    ],
)
def test_padding_is_black_and_leaves_the_rest_as_it_is(tmp_path, kind, value, tags):
    values = deep(PICTURE, 12).astype(np.int16)
    expected = brightness(dicom(tmp_path / "plain", values, 16, kind, **tags), 128)
    values[:8] = value
    padded = brightness(dicom(tmp_path / "padded", values, 16, kind, **tags), 128)
    assert not padded[0, :24].any()
    assert np.abs(padded - expected)[0, 24:].max() < 0.01


@pytest.mark.parametrize("fit", ["pad", "crop"])
@pytest.mark.parametrize(
    "tags",
    [
        {"PixelSpacing": [0.4, 0.2]},
        {"ImagerPixelSpacing": [0.4, 0.2], "PixelSpacing": [0, 0]},
        {"PixelAspectRatio": [2, 1]},
        {"SharedFunctionalGroupsSequence": [item(PixelMeasuresSequence=[item(PixelSpacing=[2, 1])])]},
    ],
)
def test_pixels_that_are_not_square_keep_the_pictures_shape(tmp_path, tags, fit):
    expected = brightness(pillow(PICTURE[::2].repeat(2, axis=0), tmp_path / "a.png"), fit=fit)
    assert np.abs(brightness(dicom(tmp_path / "a", PICTURE[::2], 8, **tags), fit=fit) - expected).max() < 0.01


@pytest.mark.parametrize("implicit", [True, False])
def test_a_file_without_a_preamble_is_read(tmp_path, implicit):
    dataset = pydicom.dcmread(dicom(tmp_path / "a", PICTURE, 8))
    bare = item(**{element.keyword: element.value for element in dataset})
    bare.save_as(tmp_path / "bare", implicit_vr=implicit, little_endian=True)
    np.testing.assert_array_equal(brightness(tmp_path / "bare"), brightness(tmp_path / "a"))


def test_pydicoms_own_samples_look_as_its_steps_show_them():
    def sample(name):
        path = get_testdata_file(name, download=False)
        dataset = pydicom.dcmread(path)
        return dataset, brightness(Path(path), dataset.Columns, 3)

    dataset, seen = sample("MR_small.dcm")
    np.testing.assert_allclose(seen[0], (apply_voi_lut(dataset.pixel_array, dataset) + 32768) / 65535, atol=1e-4)
    dataset, seen = sample("CT_small.dcm")
    np.testing.assert_allclose(seen[0], (apply_modality_lut(dataset.pixel_array, dataset) + 1024) / 4095, atol=1e-4)
    dataset, seen = sample("examples_palette.dcm")
    colours = apply_color_lut(dataset.pixel_array, dataset) / 65535
    top = (dataset.Columns - dataset.Rows) // 2
    np.testing.assert_allclose(np.moveaxis(seen, 0, 2)[top : top + dataset.Rows], colours, atol=1e-4)
