import errno
import gzip

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from fusionlens.inputs.imaging import decoded, rasters
from fusionlens.inputs.imaging.decoded import UnreadableImageError
from fusionlens.inputs.imaging.decoding import read_image
from tests.inputs.imaging.exports import PICTURE, WRITERS, brightness, deep, dicom, item, pillow, rgb


@pytest.mark.parametrize("name", WRITERS)
def test_every_export_gives_the_same_whole_picture(tmp_path, name):
    WRITERS[name](tmp_path / name, PICTURE)
    expected = np.pad(PICTURE.reshape(24, 4, 32, 4).mean(axis=(1, 3)) / 255, [(4, 4), (0, 0)])
    for channels in (1, 3):
        assert np.abs(brightness(tmp_path / name, channels=channels) - expected).max() < 0.02


def test_every_export_of_real_x_rays_gives_the_same_picture(real_data, tmp_path):
    for file in sorted((real_data / "nih_cxr14/images").iterdir())[::900]:
        film = np.asarray(Image.open(file))
        for name, write in WRITERS.items():
            write(tmp_path / name, film)
            assert np.abs(brightness(tmp_path / name, 224) - film / 255).max() < 0.02, name


@pytest.mark.parametrize("name", ["8.png", "grey.jpg", "12.dcm"])
def test_a_picture_can_be_cropped_or_stretched(tmp_path, name):
    WRITERS[name](tmp_path / name, PICTURE)
    cropped = PICTURE[:, 16:112].reshape(32, 3, 32, 3).mean(axis=(1, 3)) / 255
    stretched = PICTURE.reshape(32, 3, 32, 4).mean(axis=(1, 3)) / 255
    assert np.abs(brightness(tmp_path / name, fit="crop") - cropped).max() < 0.02
    assert np.abs(brightness(tmp_path / name, fit="stretch") - stretched).max() < 0.02


def test_a_strip_keeps_a_row(tmp_path):
    strip = brightness(pillow(np.full((1, 500), 255, np.uint8), tmp_path / "a.png"))
    assert strip.sum() == 32


def test_sixteen_bits_are_kept(tmp_path):
    values = 30_000 + np.arange(64, dtype=np.uint16).reshape(8, 8)
    np.testing.assert_array_equal(read_image(pillow(values, tmp_path / "a.png"), 8)[0], values)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.dcm"])
def test_colours_are_kept_or_weighted(tmp_path, name):
    colours = np.tile(np.uint8([220, 100, 0]), (9, 9, 1))
    pillow(colours, tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "a.tif", deep(colours, 12))
    dicom(tmp_path / "a.dcm", colours, 8, "RGB")
    assert brightness(tmp_path / name, 8, 3)[:, 0, 0] * 255 == pytest.approx([220, 100, 0], abs=0.1)
    assert brightness(tmp_path / name, 8)[0, 0, 0] * 255 == pytest.approx(0.299 * 220 + 0.587 * 100, abs=1)


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.tif", "a.npy"])
def test_what_is_transparent_is_black(tmp_path, name):
    hidden = rgb(PICTURE, 255)
    hidden[:40] = 255, 0, 255, 0
    np.save(tmp_path / name, hidden) if name == "a.npy" else pillow(hidden, tmp_path / name, lossless=True, exact=True)
    expected = brightness(pillow(PICTURE * (np.arange(96) >= 40)[:, None], tmp_path / "plain.png"))
    assert np.abs(brightness(tmp_path / name) - expected).max() < 0.01


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_upright(tmp_path, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    upright = ImageOps.exif_transpose(Image.open(pillow(PICTURE, tmp_path / "a.png", exif=exif)))
    expected = brightness(pillow(np.asarray(upright), tmp_path / "upright.png"))
    pillow(PICTURE, tmp_path / "a.jpg", exif=exif, quality=95)
    pillow(deep(PICTURE, 12), tmp_path / "deep.png", exif=exif)
    tifffile.imwrite(tmp_path / "a.tif", deep(PICTURE, 16), extratags=[(0x0112, "H", 1, orientation)])
    for name in ("a.png", "a.jpg", "deep.png", "a.tif"):
        assert np.abs(brightness(tmp_path / name) - expected).max() < 0.02, name


@pytest.mark.filterwarnings("ignore")
def test_a_phones_second_frame_and_broken_exif_do_not_spoil_its_photo(tmp_path):
    expected = brightness(pillow(PICTURE, tmp_path / "a.jpg"))
    pillow(PICTURE, tmp_path / "b.jpg", format="MPO", save_all=True, append_images=[Image.new("L", (8, 8))])
    pillow(PICTURE, tmp_path / "c.jpg", exif=b"Exif\0\0nonsense")
    pillow(PICTURE, tmp_path / "d.png", exif=b"Exif\0\0nonsense")
    for name in ("b.jpg", "c.jpg", "d.png"):
        assert np.abs(brightness(tmp_path / name) - expected).max() < 0.02


def test_a_reduced_jpeg_matches_torchxrayvision(tmp_path):
    xrv = pytest.importorskip("torchxrayvision")
    Image.fromarray(PICTURE).resize((1001, 1203), Image.Resampling.BICUBIC).save(file := tmp_path / "a.jpg", quality=95)
    theirs = xrv.datasets.XRayResizer(224)(xrv.datasets.XRayCenterCrop()(xrv.utils.load_image(str(file))))
    assert np.abs((brightness(file, 224, fit="crop") * 2 - 1) * 1024 - theirs).mean() < 2048 * 0.003


def _nifti(path):
    nibabel = pytest.importorskip("nibabel")
    nibabel.save(nibabel.Nifti1Image(np.zeros((4, 5, 6), np.int16), np.eye(4)), path)


def _report(path):
    report = item(SOPClassUID="1.2.840.10008.5.1.4.1.1.88.11", SOPInstanceUID="1.2")
    report.save_as(path, implicit_vr=True, little_endian=True, enforce_file_format=True)


FRAMES = {"save_all": True, "append_images": [Image.fromarray(255 - PICTURE)]}
NOT_PICTURES = {
    "a.nii": (_nifti, "NIfTI volume"),
    "a.nii.gz": (lambda path: path.write_bytes(gzip.compress(b"voxels")), "gzip"),
    "a.nrrd": (lambda path: path.write_text("NRRD0004"), "NRRD volume"),
    "a.mha": (lambda path: path.write_text("ObjectType = Image"), "MetaImage volume"),
    "a.npz": (lambda path: np.savez(path, PICTURE), "ZIP archive"),
    "a.pdf": (lambda path: pillow(PICTURE, path), "PDF"),
    "ls.jpg": (lambda path: path.write_bytes(imagecodecs.jpegls_encode(PICTURE)), "JPEG-LS"),
    "heic.jpg": (lambda path: path.write_bytes(b"\0\0\0\x18ftypheic"), "HEIC"),
    "a.mp4": (lambda path: path.write_bytes(b"\0\0\0\x18ftypisom"), "video"),
    "a.tga": (lambda path: pillow(PICTURE, path), "in no format"),
    "empty.png": (lambda path: path.touch(), "empty"),
    "series": (lambda path: path.mkdir(), "folder"),
    "volume.npy": (lambda path: np.save(path, np.zeros((5, 6, 7))), "volume"),
    "four.npy": (lambda path: np.save(path, np.stack([PICTURE / 255] * 4)), "not one picture"),
    "nan.npy": (lambda path: np.save(path, np.full((5, 5), np.nan)), "not finite"),
    "pickle.npy": (lambda path: np.save(path, np.array([{}])), "Python objects"),
    "cine.dcm": (lambda path: dicom(path, np.stack([PICTURE] * 2), 8), "several frames"),
    "report.dcm": (_report, "Basic Text SR"),
    "stack.tif": (lambda path: tifffile.imwrite(path, np.stack([PICTURE] * 5)), "several frames"),
    "pages.tif": (lambda path: pillow(PICTURE, path, **FRAMES), "several frames"),
    "film.gif": (lambda path: pillow(PICTURE, path, **FRAMES), "several frames"),
    "gone.png": (lambda path: None, "not exist"),
}


@pytest.mark.parametrize("name", NOT_PICTURES)
def test_a_sound_file_that_is_no_picture_is_named_for_what_it_is_and_without_its_path(tmp_path, name):
    write, cause = NOT_PICTURES[name]
    write(tmp_path / name)
    with pytest.raises(UnreadableImageError, match=cause) as error:
        read_image(tmp_path / name, 8)
    assert "damaged" not in str(error.value)
    assert tmp_path.name not in str(error.value)


@pytest.mark.parametrize("name", ["grey.jpg", "12.jpg", "rgb-12.png", "16.png", "rgb-12.tif", "12.dcm", "unit.npy"])
def test_a_file_that_is_cut_short_or_too_large_is_refused(tmp_path, monkeypatch, caplog, name):
    WRITERS[name](file := tmp_path / name, PICTURE)
    with monkeypatch.context() as patch, pytest.raises(UnreadableImageError, match="limit"):
        patch.setattr(decoded, "MAX_PIXELS", 100)
        read_image(file, 8)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(UnreadableImageError, match="damaged"):
        read_image(file, 8)
    assert name not in caplog.text


@pytest.mark.parametrize(
    "name",
    [
        "8.png",
        "rgb-12.png",
        "grey.jpg",
        "12.jpg",
        "16.tif",
        "rgb-12.tif",
        "unit.npy",
        "enhanced.dcm",
        "rle.dcm",
        "ct.dcm",
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_file_with_random_bytes_changed_is_read_or_refused(tmp_path, name):
    WRITERS[name](file := tmp_path / name, PICTURE)
    whole, rng, refused = np.frombuffer(file.read_bytes(), np.uint8), np.random.default_rng(0), 0
    for _ in range(60):
        changed = whole.copy()
        changed[rng.integers(min(900, len(whole)), size=3)] = rng.integers(256, size=3)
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
    [("8.png", "PIL.ImageFile.ImageFile.load"), ("unit.npy", "numpy.memmap"), ("12.dcm", "pydicom.dcmread")],
)
def test_the_machines_failure_is_raised_as_it_is_but_without_the_path(tmp_path, monkeypatch, name, step, error):
    WRITERS[name](tmp_path / name, PICTURE)
    monkeypatch.setattr(step, failing(error))
    with pytest.raises(type(error)) as raised:
        read_image(tmp_path / name, 8)
    assert getattr(raised.value, "errno", None) == getattr(error, "errno", None)
    assert "p17" not in str(raised.value)


def test_a_plugin_out_of_memory_and_a_fault_of_ours_are_no_damage(tmp_path, monkeypatch):
    for name in ("rle.dcm", "16.png"):
        WRITERS[name](tmp_path / name, PICTURE)
    monkeypatch.setattr("pydicom.pixels.decoders.rle._rle_decode_frame", failing(MemoryError()))
    with pytest.raises(MemoryError):
        read_image(tmp_path / "rle.dcm", 8)
    monkeypatch.setattr(rasters, "check_size", failing(TypeError("ours")))
    with pytest.raises(TypeError, match="ours"):
        read_image(tmp_path / "16.png", 8)


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_a_turned_cmyk_tiff_is_read_upright(tmp_path, orientation, compression):
    upright = Image.fromarray(np.random.default_rng(0).integers(256, size=(24, 40, 3), dtype=np.uint8))
    upright.save(tmp_path / "upright.png")
    exif = Image.Exif()
    exif[0x0112] = orientation
    turned = upright.rotate({3: 180, 6: 90, 8: 270}[orientation], expand=True)
    turned.convert("CMYK").save(tmp_path / "turned.tif", exif=exif, compression=compression)
    np.testing.assert_array_equal(
        read_image(tmp_path / "turned.tif", 40, 3), read_image(tmp_path / "upright.png", 40, 3)
    )
