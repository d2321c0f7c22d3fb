from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from fusionlens.inputs.imaging.likeness import DETAIL_SIDE, alike_pairs, fingerprints, originals
from fusionlens.simulation.stand_ins.chest import draw_chest


def saved_again(picture, format_name="JPEG", scale=1.0, **options):
    image = Image.fromarray(picture)
    file = BytesIO()
    image.resize((round(image.width * scale), round(image.height * scale))).save(file, format_name, **options)
    return np.asarray(Image.open(file).convert("L"))


COPIES = {
    "renamed": lambda picture: picture,
    "jpeg": lambda picture: saved_again(picture, quality=70),
    "webp": lambda picture: saved_again(picture, "WEBP"),
    "smaller": lambda picture: saved_again(picture, scale=0.7, quality=85),
    "other contrast": lambda picture: (200 * (picture / 255) ** 0.9 + 20).astype(np.uint8),
}


def firsts(pictures):
    def resized(position, side):
        return np.asarray(Image.fromarray(pictures[position]).resize((side, side), Image.Resampling.BILINEAR))

    pixels = np.stack([resized(position, 32)[None] for position in range(len(pictures))])
    return originals(pixels, lambda position: resized(position, DETAIL_SIDE) / 255)


def with_copies(pictures, step):
    """The pictures with copies of every sort after them, and the position of each one's original."""
    copied = list(range(0, len(pictures), step))
    copies = [copy(pictures[position]) for copy in COPIES.values() for position in copied]
    return [*pictures, *copies], np.array([*range(len(pictures)), *copied * len(COPIES)])


def test_copies_are_found_among_drawings_that_differ_mostly_by_their_noise():
    rng = np.random.default_rng(0)
    pictures, expected = with_copies([draw_chest(True, rng, (128, 128)) for _ in range(150)], 30)
    np.testing.assert_array_equal(firsts(pictures), expected)


@pytest.mark.parametrize(("folder", "known"), [("nih_cxr14", 0), ("pad_ufes_20", 1)])
def test_copies_are_found_among_real_pictures_with_no_false_alarm(real_data, folder, known):
    real = [np.asarray(Image.open(file).convert("L")) for file in sorted((real_data / folder).rglob("*.jpg"))]
    pictures, expected = with_copies(real, 40)
    found = firsts(pictures)
    assert np.count_nonzero(found[: len(real)] != np.arange(len(real))) == known  # a photo that one patient has twice
    assert np.mean(found[len(real) :] == found[expected[len(real) :]]) >= 0.97


def test_neighbouring_ct_slices_are_no_copies(real_data):
    slices = np.load(real_data / "organamnist/organamnist.npz")["val_images"][:3000]
    np.testing.assert_array_equal(firsts(slices), np.arange(3000))


def test_blank_pictures_and_like_drawings_are_no_copies():
    distance = np.hypot(*np.indices((200, 200)) - 100)
    discs = [np.where(distance < radius, shade, 20).astype(np.uint8) for radius in (70, 71) for shade in (200, 220)]
    discs += [(200 * np.exp(-((distance / width) ** 2))).astype(np.uint8) for width in (80, 81, 82, 83)]
    blanks = [np.full((200, 200), shade, np.uint8) for shade in (0, 0, 90, 90)]
    assert firsts([*discs, *blanks, discs[1]]).tolist() == [*range(12), 1]
    padded = np.pad(np.full((2, 1, 24, 32), 255), ((0, 0), (0, 0), (4, 4), (0, 0)))
    assert originals(padded, pytest.fail).tolist() == [0, 1]


def test_pictures_on_one_grid_are_no_copies_but_their_copies_are():
    rng = np.random.default_rng(0)

    def ecg():
        paper = np.where((np.indices((400, 500)) % 12 == 0).any(axis=0), 150, 255).astype(np.uint8)
        beats = ndimage.gaussian_filter1d((rng.random(500) < 0.02) * 150.0, 3)
        for lead in (100, 200, 300):
            paper[(lead - beats).astype(int), np.arange(500)] = 0
        return paper

    pictures = [ecg() for _ in range(40)]
    copies = [saved_again(pictures[3], quality=90), saved_again(pictures[9], "WEBP", quality=95)]
    assert firsts([*pictures, *copies]).tolist() == [*range(40), 3, 9]


def test_many_drawings_of_one_shape_are_copies_only_if_they_are_equal():
    distance = np.hypot(*np.indices((64, 64)) - 32)
    widths = np.random.default_rng(0).uniform(15, 20, 40)
    blobs = [(255 * np.exp(-((distance / width) ** 2))).astype(np.float32) for width in widths]
    assert firsts([*blobs, blobs[5]]).tolist() == [*range(40), 5]


def test_thousands_of_copies_of_one_picture_need_no_closer_look():
    pixels = np.random.default_rng(0).integers(256, size=(2, 1, 8, 8))[np.arange(2000) % 2]
    np.testing.assert_array_equal(originals(pixels, pytest.fail), np.arange(2000) % 2)


def test_the_search_finds_the_pairs_that_brute_force_does():
    rng = np.random.default_rng(0)
    pixels = ndimage.gaussian_filter(rng.random((2000, 1, 32, 32)), (0, 0, 1, 1))
    pixels[1000:1200] = pixels[:200] + rng.normal(0, 0.02, (200, 1, 32, 32))
    prints = fingerprints(pixels)
    expected = np.argwhere(np.triu(prints @ prints.T, 1) > 0.98)
    assert len(expected) > 150
    np.testing.assert_array_equal(alike_pairs(prints), expected)
    assert alike_pairs(prints[:0]).shape == alike_pairs(prints[:1]).shape == (0, 2)
