"""The one reader of image files: PNG, JPEG, TIFF, DICOM and NumPy; 8 or 16 bit; grey or colour."""

import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageOps

from fusionlens.errors import InputError
from fusionlens.storage.damage import Fault, reading

if TYPE_CHECKING:
    from pydicom import Dataset

JPEG_SUFFIXES = (".jpg", ".jpeg")
IMAGE_SUFFIXES = (*JPEG_SUFFIXES, ".png", ".tif", ".tiff", ".bmp", ".dcm", ".dicom", ".npy")
MAX_PIXELS = 80_000_000
_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)
_HOUNSFIELD = (-1024, 3071)
_REASONS = {
    Fault.MISSING: "the file does not exist",
    Fault.FORBIDDEN: "there is no permission to read the file",
    Fault.DAMAGED: "the file is damaged or is not an image",
}


class UnreadableImageError(InputError):
    """Its message says why, and leaves out the path, which can identify a patient."""


@dataclass(frozen=True)
class DecodedImage:
    """A file's values, (rows, columns) or (rows, columns, 3), and which of them stand for black and for white."""

    values: np.ndarray
    black: float
    white: float
    region: tuple[float, float] | None = None  # the width and height in use: a reduced JPEG ends in part of a pixel


def read_image(path: Path, size: int, channels: int = 1) -> np.ndarray:
    """The central square of an image as (channels, size, size): uint8 from an 8-bit file, else uint16."""
    picture = decode(path, at_least=size, grey=channels == 1)
    values = picture.values
    eight_bit = values.dtype == np.uint8 and (picture.black, picture.white) == (0, 255)
    if not eight_bit:
        values = values.astype(np.float32)
    if values.ndim == 3 and channels == 1:
        values = np.asarray(Image.fromarray(values).convert("L")) if eight_bit else values @ _LUMINANCE
    width, height = picture.region or (values.shape[1], values.shape[0])
    side = min(width, height)
    left = (width - side) / 2
    top = (height - side) / 2
    planes = [values] if values.ndim == 2 else np.moveaxis(values, 2, 0)
    square = np.stack([resize(plane, size, (left, top, left + side, top + side)) for plane in planes])
    if not eight_bit:
        square = to_uint16((square - picture.black) / (picture.white - picture.black))
    return np.repeat(square, channels // len(square), axis=0)


def resize(plane: np.ndarray, size: int, box: tuple[float, float, float, float] | None = None) -> np.ndarray:
    """A uint8 or float32 plane, or its `box`, as a square. The filter widens with the scale, so nothing aliases."""
    return np.asarray(Image.fromarray(plane).resize((size, size), Image.Resampling.BILINEAR, box))


def to_uint16(brightness: np.ndarray) -> np.ndarray:
    """From 0..1 to the full range."""
    return np.rint(np.clip(brightness, 0, 1) * 65535).astype(np.uint16)


def decode(path: Path, *, at_least: int | None = None, grey: bool = False) -> DecodedImage:
    """Read a file of any supported format. A JPEG is decoded at the smallest scale that keeps `at_least` pixels.

    Only a fault of the file raises `UnreadableImageError`. A lack of memory or an I/O error is raised as what it is.
    """
    with _parsing(), path.open("rb") as file:
        start = file.read(132)
    if start.startswith(b"\x93NUMPY"):
        with _parsing():
            values = np.load(path, mmap_mode="r", allow_pickle=False)
        return _array(values)
    if start[128:] == b"DICM" or path.suffix.lower() in (".dcm", ".dicom"):
        return _dicom(path)
    return _raster(path, at_least, grey)


def _parsing() -> AbstractContextManager[None]:
    return reading(lambda fault: UnreadableImageError(_REASONS[fault]))


def _raster(path: Path, at_least: int | None, grey: bool) -> DecodedImage:
    with _parsing(), _opened(path) as image:
        _check_size(image.width * image.height)
        if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
            raise UnreadableImageError("the file holds several frames, not one picture")
        reduced = image.draft("L" if grey else None, (at_least, at_least)) if at_least else None
        stored_size = image.size
        ImageOps.exif_transpose(image, in_place=True)
        region = reduced[1][2:] if reduced and image.size == stored_size else None
        beyond_eight_bits = image.mode.startswith(("I", "F"))
        values = np.asarray(image if beyond_eight_bits else image.convert("L" if grey else "RGB"))
    return _array(values) if beyond_eight_bits else DecodedImage(values, 0, 255, region)


def _opened(path: Path) -> Image.Image:
    try:
        return Image.open(path, formats=("JPEG", "PNG", "TIFF", "BMP"))
    except Image.DecompressionBombError:
        raise _too_large() from None


def _array(values: np.ndarray) -> DecodedImage:
    _check_size(values.size // 3)
    values = np.squeeze(values)
    if values.ndim == 3 and values.shape[0] == 3 != values.shape[2]:
        values = np.moveaxis(values, 0, 2)
    if values.ndim != 2 and values.shape[2:] != (3,):
        raise UnreadableImageError(f"the file holds an array of shape {values.shape}, not one picture")
    if values.size == 0 or values.dtype.kind not in "biuf":
        raise UnreadableImageError("the file holds no real numbers")
    values = np.array(values)
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise UnreadableImageError("the image holds values that are not finite")
    if values.dtype == np.uint8:
        return DecodedImage(values, 0, 255)
    if values.dtype.kind in "fb" and low >= 0 and high <= 1:
        return DecodedImage(values, 0, 1)
    if values.dtype.kind in "iu" and low >= 0 and high <= 65535:
        # Detectors give 12 bits, which exports store unscaled: read as 16, the picture would be all but black.
        return DecodedImage(values, 0, 4095 if high <= 4095 else 65535)
    return _own_range(values)


def _own_range(values: np.ndarray) -> DecodedImage:
    low, high = float(values.min()), float(values.max())
    return DecodedImage(values, low, high if high > low else low + 1)


def _dicom(path: Path) -> DecodedImage:
    import pydicom
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    with _parsing():
        dataset = pydicom.dcmread(path, force=True, defer_size="1 MB")
        _check_size(_whole_number(dataset.Rows) * _whole_number(dataset.Columns))
        if _whole_number(dataset.get("NumberOfFrames") or 1) > 1:
            raise UnreadableImageError("the file holds several frames, not one picture")
        values = dicom_pixels(dataset)
        if values.shape not in ((dataset.Rows, dataset.Columns), (dataset.Rows, dataset.Columns, 3)):
            raise ValueError("the pixels do not fit the header")
        colours = dataset.PhotometricInterpretation
        modality = dataset.get("Modality")
        if colours == "PALETTE COLOR":
            values = apply_color_lut(values, dataset)
        elif modality == "CT":
            values = apply_modality_lut(values, dataset)
    if colours == "PALETTE COLOR":
        return _array(values)
    if modality == "CT":
        picture = DecodedImage(values, *_HOUNSFIELD)
    elif modality in ("MR", "PT") or values.min() < 0:  # no fixed scale
        picture = _own_range(values)
    else:
        picture = DecodedImage(values, 0, 2 ** (dataset.BitsStored - dataset.PixelRepresentation) - 1)
    if colours == "MONOCHROME1":
        return DecodedImage(picture.values, picture.white, picture.black)
    return picture


def _whole_number(attribute: object) -> int:
    """Raises ValueError for an empty attribute or one with several values, as a damaged file has."""
    return int(str(attribute))


def dicom_pixels(dataset: "Dataset") -> np.ndarray:
    """The stored values of a DICOM file, in whichever way they are compressed."""
    from pydicom.pixels import get_decoder
    from pydicom.uid import ImplicitVRLittleEndian, JPEGExtended12Bit

    # Old files have no preamble, and then use the standard's default encoding.
    syntax = dataset.file_meta.TransferSyntaxUID = dataset.file_meta.get("TransferSyntaxUID", ImplicitVRLittleEndian)
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        raise UnreadableImageError("the file is compressed in a way that pydicom cannot decode") from None
    only_eight_bits = syntax == JPEGExtended12Bit and "pylibjpeg" not in decoder.available_plugins
    if not decoder.is_available or (only_eight_bits and dataset.BitsStored > 8):
        raise UnreadableImageError(f"{syntax.name} needs a decoder: install fusionlens[imaging]")
    try:
        return dataset.pixel_array
    except RuntimeError as error:
        # Of its plugins' errors pydicom keeps only the text, and a MemoryError has none or one of these.
        if re.search(r"^  \w+: ($|Unable to allocate|out of memory|std::bad_alloc)", str(error), re.MULTILINE):
            raise MemoryError("There is not enough memory to decode a DICOM file.") from None
        raise


def _check_size(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise _too_large()


def _too_large() -> UnreadableImageError:
    return UnreadableImageError(f"the image has more than {MAX_PIXELS:,} pixels, which is the limit")
