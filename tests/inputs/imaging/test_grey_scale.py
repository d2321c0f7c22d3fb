import numpy as np
import pytest

from fusionlens.inputs.imaging.decoded import UnreadableImageError
from fusionlens.inputs.imaging.grey_scale import GreyScale
from fusionlens.inputs.imaging.windows import Window
from tests.inputs.imaging.exports import PICTURE, brightness, deep, dicom, item, pillow

SQUARE = PICTURE[:, :96]
HOUNSFIELD = np.where(SQUARE < 90, -1000, SQUARE.astype(np.int16) * 4 - 600).astype(np.int16)


def array(path, values):
    np.save(path.with_suffix(".npy"), values)
    return path.with_suffix(".npy")


def png(path, values):
    return pillow(values, path.with_suffix(".png"))


def mr(path, values):
    return dicom(path, values, 16, Modality="MR")


def ct(path, **tags):
    tags = tags or {"RescaleSlope": 1, "RescaleIntercept": -1024, "WindowCenter": 50, "WindowWidth": 100}
    return dicom(path, (HOUNSFIELD + 1024).astype(np.uint16), 12, Modality="CT", **tags)


@pytest.mark.parametrize(
    ("write", "values", "strays"),
    [
        (png, deep(SQUARE, 12), [4096, 5000, 65535]),
        (png, deep(SQUARE, 10), [1024, 4095]),
        (array, SQUARE.astype(np.int64), [256, -1, -(10**6), 10**12]),
        (array, SQUARE / 255, [1.01, 7, -3, np.nan, np.inf]),
        (array, SQUARE / 40 - 3, [3.3, 100, -100]),
        (array, HOUNSFIELD, [30000, -3024]),
        (mr, SQUARE.astype(np.int16) * 3, [750, 800, 4096, -2000]),
        (lambda path, values: dicom(path, values, 16), deep(SQUARE, 14), [16384, 65535]),
    ],
)
def test_no_single_pixel_changes_the_rest(tmp_path, write, values, strays):
    expected = brightness(write(tmp_path / "a", values), 96)
    for stray in strays:
        changed = values.copy()
        changed[0, 0] = stray
        assert np.abs(brightness(write(tmp_path / "a", changed), 96) - expected)[0, 1:].max() < 0.02, stray


def test_a_hot_pixel_does_not_spread_and_burnt_in_text_sets_no_depth(tmp_path):
    film = deep(SQUARE, 10)
    expected = brightness(png(tmp_path / "a", film), 8)
    film[50, 50] = 60000
    assert np.abs(brightness(png(tmp_path / "a", film), 8) - expected).max() < 0.01
    film[:10, :10] = 65535
    assert np.abs(brightness(png(tmp_path / "a", film), 8) - expected)[0, 2:].max() < 0.01


@pytest.mark.parametrize("bits", range(9, 17))
def test_a_saturated_picture_shows_even_an_odd_depth(tmp_path, bits):
    film = np.where(SQUARE > 240, 255, SQUARE)
    assert np.abs(brightness(png(tmp_path / "a", deep(film, bits)), 96) - film / 255).max() < 0.005


@pytest.mark.parametrize(
    ("window", "low", "high"),
    [("auto", -1024, 3071), ("lung", -1350, 150), (Window(centre=40, width=400), -160, 240)],
)
def test_ct_keeps_its_units_in_every_export(tmp_path, window, low, high):
    rescale = item(PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-1024)])
    files = [
        ct(tmp_path / "classic"),
        ct(tmp_path / "enhanced", SharedFunctionalGroupsSequence=[rescale]),
        ct(tmp_path / "no-slope", RescaleIntercept=-1024),
        dicom(tmp_path / "signed", HOUNSFIELD, 16, Modality="CT"),
        array(tmp_path / "whole", HOUNSFIELD),
        array(tmp_path / "float", HOUNSFIELD.astype(float)),
    ]
    expected = np.clip((HOUNSFIELD - low) / (high - low), 0, 1)
    for file in files:
        np.testing.assert_allclose(brightness(file, 96, scale=GreyScale(window))[0], expected, atol=1e-4)


def test_a_files_own_window_can_be_asked_for_or_passed_over(tmp_path):
    own = brightness(ct(tmp_path / "a"), 96, scale=GreyScale("file"))
    np.testing.assert_allclose(own[0], np.clip(HOUNSFIELD / 99, 0, 1), atol=1e-4)
    film = dicom(tmp_path / "b", deep(SQUARE, 12), 12, WindowCenter=1000, WindowWidth=500)
    np.testing.assert_allclose(brightness(film, 96, scale=GreyScale("range"))[0], SQUARE / 255, atol=1e-3)


def test_a_ct_window_is_refused_for_other_units_and_spares_what_was_windowed_already(tmp_path):
    shifted = png(tmp_path / "a", (HOUNSFIELD + 1024).astype(np.uint16))
    with pytest.raises(UnreadableImageError, match="Hounsfield"):
        brightness(shifted, scale=GreyScale("lung"))
    in_own_values = brightness(shifted, scale=GreyScale(Window(centre=424, width=1500)))
    np.testing.assert_allclose(in_own_values, brightness(ct(tmp_path / "b"), scale=GreyScale("lung")), atol=1e-4)
    np.testing.assert_array_equal(brightness(png(tmp_path / "c", SQUARE), 96, scale=GreyScale("lung"))[0], SQUARE / 255)
