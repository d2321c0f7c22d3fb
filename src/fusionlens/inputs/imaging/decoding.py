"""The one way from an image file to a model's input, whatever the format and the depth."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from fusionlens.inputs.imaging import rasters, signatures
from fusionlens.inputs.imaging.decoded import EIGHT_BIT, DecodedImage, UnreadableImageError, parsing
from fusionlens.inputs.imaging.grey_scale import GreyScale
from fusionlens.inputs.imaging.windows import WindowSetting

Fit = Literal["pad", "crop", "stretch"]

JPEG_SUFFIXES = (".jpg", ".jpeg")
DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
IMAGE_SUFFIXES = (
    *JPEG_SUFFIXES,
    *DICOM_SUFFIXES,
    *(".png", ".tif", ".tiff", ".bmp", ".npy", ".webp", ".jp2", ".j2k", ".avif", ".gif", ".pgm", ".ppm"),
)
_FORMATS = "PNG, JPEG, TIFF, DICOM or .npy"
_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)


def read_image(
    path: Path, size: int, channels: int = 1, *, fit: Fit = "pad", scale: GreyScale | None = None
) -> np.ndarray:
    """An image file as a model's input.

    Args:
        channels: 1 for grey, 3 for colour.
        fit: whether the picture becomes a square by black margins, by losing its ends, or by being stretched.
        scale: how black and white are chosen; by default from the file alone.

    Returns:
        (channels, size, size), over the full range of the type: uint8 from a plain 8-bit file, else uint16.

    Raises:
        UnreadableImageError: as `decode` does.
    """
    scale = scale or GreyScale()
    picture = decode(path, window=scale.window, at_least=size, grey=channels == 1)
    values = picture.values
    is_plain = picture.limits == EIGHT_BIT and not picture.inverted and picture.opacity is None
    if is_plain and values.dtype == np.uint8:
        if values.ndim == 3 and channels == 1:
            values = np.asarray(Image.fromarray(values).convert("L"))
    else:
        values = _brightness(picture, scale)
        if values.ndim == 3 and channels == 1:
            values = values @ _LUMINANCE
    planes = [values] if values.ndim == 2 else np.moveaxis(values, 2, 0)
    square = np.stack([_fitted(plane, picture, size, fit) for plane in planes])
    if square.dtype != np.uint8:
        square = np.rint(np.clip(square, 0, 1) * 65535).astype(np.uint16)
    return np.repeat(square, channels // len(square), axis=0)


def decode(
    path: Path, *, window: WindowSetting = "auto", at_least: int | None = None, grey: bool = False
) -> DecodedImage:
    """Read a file of any supported format.

    A JPEG is decoded at the smallest scale that keeps `at_least` pixels, and without its colours if `grey`.

    Raises:
        UnreadableImageError: for a fault of the file alone. A lack of memory or an I/O error is raised as what it is.
    """
    with parsing():
        if path.is_dir():
            raise UnreadableImageError("the path names a folder, such as a series of slices, and not one picture")
        with path.open("rb") as file:
            head = file.read(signatures.HEAD_BYTES)
    match signatures.image_format(head):
        case "JPEG":
            return rasters.read_jpeg(path, at_least=at_least, grey=grey)
        case "DICOM":
            from fusionlens.inputs.imaging.dicom import read_dicom

            picture = read_dicom(path, window)
        case "PNG":
            picture = rasters.read_png(path, head)
        case "JPEG2000":
            picture = rasters.read_jpeg_2000(path)
        case "TIFF":
            picture = rasters.read_tiff(path)
        case "NPY":
            picture = rasters.read_array(path, head)
        case str(format_name):
            picture = rasters.read_with_pillow(path, format_name)
        case _:
            raise _refusal(path, head)
    return _with_finite_values(picture)


def resize(plane: np.ndarray, size: int) -> np.ndarray:
    """A uint8 or float32 plane, stretched to a square."""
    return _resampled(plane, (size, size))


def _refusal(path: Path, head: bytes) -> UnreadableImageError:
    if content := signatures.other_content(head):
        return UnreadableImageError(f"the file is {content}; an image input takes one picture, as {_FORMATS}")
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return UnreadableImageError("the file is damaged or is not an image")
    return UnreadableImageError(f"the file is in no format that an image input takes, such as {_FORMATS}")


def _with_finite_values(picture: DecodedImage) -> DecodedImage:
    """Floats mark a pixel that was not measured with NaN, which is then no part of the picture."""
    if picture.values.dtype.kind != "f" or np.isfinite(picture.values).all():
        return picture
    finite = np.isfinite(picture.values)
    opacity = np.asarray(np.atleast_3d(finite).all(axis=2))
    if not opacity.any():
        raise UnreadableImageError("the image's values are not finite")
    if picture.opacity is not None:
        opacity = opacity * np.nan_to_num(picture.opacity)
    return replace(picture, values=np.where(finite, picture.values, 0), opacity=opacity)


def _brightness(picture: DecodedImage, scale: GreyScale) -> np.ndarray:
    """The picture as float32 from 0, black, to 1. It is clipped before any resizing could spread a hot pixel."""
    low, high = scale.limits(picture)
    black, white = (high, low) if picture.inverted else (low, high)
    brightness = picture.values.astype(np.result_type(picture.values, np.float32))
    brightness -= black
    brightness /= white - black
    if scale.window == "range" and picture.unit == "hounsfield":
        # Models of format 1 were trained on CT that was clipped only after resizing, with its padding below black.
        return brightness if picture.opacity is None else np.where(picture.opacity, brightness, brightness.clip(max=0))
    brightness = np.clip(brightness, 0, 1, out=brightness).astype(np.float32, copy=False)
    if picture.opacity is not None:
        brightness *= picture.opacity if brightness.ndim == 2 else picture.opacity[..., None]
    return brightness


def _fitted(plane: np.ndarray, picture: DecodedImage, size: int, fit: Fit) -> np.ndarray:
    """One plane of `picture` as a square."""
    columns, rows = picture.region or plane.shape[::-1]
    width, height = columns, rows * picture.pixel_height
    if fit == "stretch":
        return _resampled(plane, (size, size), (0, 0, columns, rows))
    if fit == "crop":
        side = min(width, height)
        left = (width - side) / 2
        top = (height - side) / 2 / picture.pixel_height
        return _resampled(plane, (size, size), (left, top, columns - left, rows - top))
    across, down = (max(1, round(size * length / max(width, height))) for length in (width, height))
    left, top = (size - across) // 2, (size - down) // 2
    square = np.zeros((size, size), plane.dtype)
    square[top : top + down, left : left + across] = _resampled(plane, (across, down), (0, 0, columns, rows))
    return square


def _resampled(
    plane: np.ndarray, size: tuple[int, int], box: tuple[float, float, float, float] | None = None
) -> np.ndarray:
    """The plane, or its `box`, at this width and height. The filter widens with the scale, so nothing aliases."""
    return np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR, box))
