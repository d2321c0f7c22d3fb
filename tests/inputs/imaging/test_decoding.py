import errno

import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset
from pydicom.uid import DigitalXRayImageStorageForPresentation, RLELossless

from fusionlens.inputs.imaging import decoding as images
from fusionlens.inputs.imaging.decoding import UnreadableImageError, read_image

Y, X = np.mgrid[:96, :128]
PICTURE = (128 + 70 * np.sin(X / 13) + 50 * np.cos(Y / 9 + 1)).astype(np.uint8)


def brightness(path, size=32, channels=1):
    pixels = read_image(path, size, channels)
    assert pixels.shape == (channels, size, size)
    return pixels / np.iinfo(pixels.dtype).max


def dicom(path, values, bits, kind="MONOCHROME2", syntax=None, **tags):
    dataset = Dataset()
    dataset.SOPClassUID = DigitalXRayImageStorageForPresentation
    dataset.set_pixel_data(values, kind, bits)
    dataset.update(tags)
    if syntax:
        dataset.compress(syntax)
    dataset.save_as(path, enforce_file_format=True)


def deep(top):
    return np.rint(PICTURE / 255 * top).astype(np.uint16)


WRITERS = {
    "8.png": lambda path: Image.fromarray(PICTURE).save(path),
    "16.png": lambda path: Image.fromarray(deep(65535)).save(path),
    "12-in-16.png": lambda path: Image.fromarray(deep(4095)).save(path),
    "16.tif": lambda path: Image.fromarray(deep(65535)).save(path),
    "rgba.png": lambda path: Image.fromarray(PICTURE).convert("RGBA").save(path),
    "palette.png": lambda path: Image.fromarray(PICTURE).convert("P").save(path),
    "grey.jpg": lambda path: Image.fromarray(PICTURE).save(path, quality=95),
    "colour.jpg": lambda path: Image.fromarray(PICTURE).convert("RGB").save(path, quality=95),
    "really-png.jpg": lambda path: Image.fromarray(PICTURE).save(path, "PNG"),
    "float.npy": lambda path: np.save(path, PICTURE[:, :, None] / 255),
    "planes.npy": lambda path: np.save(path, np.stack([PICTURE] * 3)),
    "12.dcm": lambda path: dicom(path, deep(4095), 12),
    "no-suffix": lambda path: dicom(path, PICTURE, 8),
    "monochrome1.dcm": lambda path: dicom(path, 16383 - deep(16383), 14, "MONOCHROME1"),
    "rle.dcm": lambda path: dicom(path, deep(1023), 10, syntax=RLELossless),
    "rgb.dcm": lambda path: dicom(path, np.dstack([PICTURE] * 3), 8, "RGB"),
    "ct.dcm": lambda path: dicom(path, deep(4095), 16, Modality="CT", RescaleSlope=1, RescaleIntercept=-1024),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_format_gives_the_central_square_of_the_same_picture(tmp_path, name, channels):
    WRITERS[name](tmp_path / name)
    expected = PICTURE[:, 16:112].reshape(32, 3, 32, 3).mean(axis=(1, 3)) / 255
    assert np.abs(brightness(tmp_path / name, channels=channels) - expected).max() < 0.025


def test_sixteen_bits_are_kept(tmp_path):
    values = 30_000 + np.arange(64, dtype=np.uint16).reshape(8, 8)
    Image.fromarray(values).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_image(tmp_path / "a.png", 8)[0], values)


def test_colours_are_kept_or_weighted(tmp_path):
    Image.new("RGB", (9, 9), (200, 100, 0)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png", 8, 3)[:, 0, 0].tolist() == [200, 100, 0]
    assert read_image(tmp_path / "a.png", 8, 1)[0, 0, 0] == pytest.approx(0.299 * 200 + 0.587 * 100, abs=1)


def test_a_camera_picture_is_turned_upright(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.rot90(PICTURE)).save(tmp_path / "a.jpg", exif=exif, quality=95)
    Image.fromarray(PICTURE).save(tmp_path / "a.png")
    assert np.abs(brightness(tmp_path / "a.jpg") - brightness(tmp_path / "a.png")).max() < 0.025


def test_a_reduced_jpeg_matches_torchxrayvision(tmp_path):
    xrv = pytest.importorskip("torchxrayvision")
    Image.fromarray(PICTURE).resize((1001, 1203), Image.Resampling.BICUBIC).save(file := tmp_path / "a.jpg", quality=95)
    theirs = xrv.datasets.XRayResizer(224)(xrv.datasets.XRayCenterCrop()(xrv.utils.load_image(str(file))))
    assert np.abs((brightness(file, 224) * 2 - 1) * 1024 - theirs).mean() < 2048 * 0.003


def test_what_cannot_be_read_says_why_without_its_path(tmp_path, monkeypatch):
    Image.fromarray(PICTURE).save(whole := tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes(whole.read_bytes()[:900])
    (tmp_path / "text.dcm").write_text("hello")
    np.save(tmp_path / "volume.npy", np.zeros((5, 6, 7)))
    np.save(tmp_path / "nan.npy", np.full((5, 5), np.nan))
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    dicom(tmp_path / "cine.dcm", np.stack([PICTURE] * 2), 8)
    causes = {"cut.jpg": "damaged", "text.dcm": "damaged", "gone.png": "not exist", "volume.npy": "not one picture"}
    for name, cause in {**causes, "nan.npy": "not finite", "pickle.npy": "damaged", "cine.dcm": "frames"}.items():
        with pytest.raises(UnreadableImageError, match=cause) as error:
            read_image(tmp_path / name, 8)
        assert name not in str(error.value)
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(UnreadableImageError, match="limit"):
        read_image(whole, 8)


@pytest.mark.parametrize("name", ["8.png", "grey.jpg", "16.tif", "float.npy", "12.dcm", "rle.dcm", "ct.dcm"])
@pytest.mark.filterwarnings("ignore")
def test_a_file_with_random_bytes_changed_is_read_or_refused(tmp_path, name):
    WRITERS[name](file := tmp_path / name)
    whole, rng, refused = np.frombuffer(file.read_bytes(), np.uint8), np.random.default_rng(0), 0
    for _ in range(60):
        changed = whole.copy()
        changed[rng.integers(600, size=3)] = rng.integers(256, size=3)
        file.write_bytes(changed.tobytes())
        try:
            assert read_image(file, 8).shape == (1, 8, 8)
        except UnreadableImageError:
            refused += 1
    assert refused


def failing(error):
    def fail(*arguments, **options):
        raise error

    return fail


@pytest.mark.parametrize(
    "error", [MemoryError(), OSError(errno.EIO, "I/O error", "p17.png"), OSError(errno.EMFILE, "Too many", "p17.png")]
)
@pytest.mark.parametrize(
    ("name", "step"),
    [("8.png", "PIL.ImageFile.ImageFile.load"), ("float.npy", "numpy.memmap"), ("12.dcm", "pydicom.dcmread")],
)
def test_the_machines_failure_is_raised_as_it_is_but_without_the_path(tmp_path, monkeypatch, name, step, error):
    WRITERS[name](tmp_path / name)
    monkeypatch.setattr(step, failing(error))
    with pytest.raises(type(error)) as raised:
        read_image(tmp_path / name, 8)
    assert getattr(raised.value, "errno", None) == getattr(error, "errno", None)
    assert "p17" not in str(raised.value)


def test_a_plugin_out_of_memory_and_a_fault_of_ours_are_no_damage(tmp_path, monkeypatch):
    for name in ("rle.dcm", "16.png"):
        WRITERS[name](tmp_path / name)
    monkeypatch.setattr("pydicom.pixels.decoders.rle._rle_decode_frame", failing(MemoryError()))
    with pytest.raises(MemoryError):
        read_image(tmp_path / "rle.dcm", 8)
    monkeypatch.setattr(images, "_check_size", failing(TypeError("ours")))
    with pytest.raises(TypeError, match="ours"):
        read_image(tmp_path / "16.png", 8)
