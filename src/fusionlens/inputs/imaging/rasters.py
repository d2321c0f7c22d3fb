"""Readers of every format but DICOM: those of cameras and the web, TIFF, and NumPy's."""

import struct
from collections.abc import Callable
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from fusionlens.inputs.imaging.decoded import (
    EIGHT_BIT,
    DecodedImage,
    UnreadableImageError,
    check_size,
    parsing,
    several_frames,
    too_large,
)

_GREY_MODES = ("1", "L", "LA")
_ANIMATED = ("GIF", "WEBP", "AVIF")  # in a camera's JPEG or in a PNG, further frames come beside the picture
_PNG_DEPTH_AND_COLOUR = slice(24, 26)  # bytes of the file
_PNG_DEEP_COLOUR = (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # 16 bits: colour, grey with alpha, colour with alpha
_JPEG_2000_START = b"\xff\x4f\xff\x51"
_JPEG_2000_DEPTH = 42  # bytes after it
# By the orientation that EXIF and TIFF state: whether rows and columns swap, and the axes that are then reversed.
_TURNS = {
    2: (False, (1,)),
    3: (False, (0, 1)),
    4: (False, (0,)),
    5: (True, ()),
    6: (True, (1,)),
    7: (True, (0, 1)),
    8: (True, (0,)),
}


def read_with_pillow(path: Path, format_name: str, *, at_least: int | None = None, grey: bool = False) -> DecodedImage:
    """A file in a format that Pillow knows by this name.

    A JPEG is decoded at the smallest scale that keeps `at_least` pixels each way, and without its colours if `grey`.
    """
    with parsing(), _opened(path, format_name) as image:
        check_size(image.width * image.height)
        if format_name in _ANIMATED and getattr(image, "is_animated", False):
            raise several_frames()
        reduced = image.draft("L" if grey else None, (at_least, at_least)) if at_least else None
        values = np.asarray(image if image.mode.startswith(("I", "F")) else _in_plain_mode(image))
        orientation = _orientation(image)
    picture = _upright(_of_planes(values), orientation)
    if reduced and picture.values.shape[:2] == values.shape[:2]:
        return replace(picture, region=reduced[1][2:])
    return picture


def read_jpeg(path: Path, *, at_least: int | None = None, grey: bool = False) -> DecodedImage:
    """A JPEG file, as `read_with_pillow` reads it. Pillow does not know those of more than 8 bits."""
    try:
        return read_with_pillow(path, "JPEG", at_least=at_least, grey=grey)
    except UnreadableImageError:
        with parsing():
            content = path.read_bytes()
        frame = _jpeg_frame_header(content)
        if len(frame) < 5 or frame[0] <= 8 or b"\xff\xd9" not in content[-64:]:
            raise

    import imagecodecs

    check_size(int.from_bytes(frame[1:3]) * int.from_bytes(frame[3:5]))
    with parsing():
        values = _by_codec(imagecodecs.jpeg8_decode, content)
    return _of_planes(values, frame[0] if frame[0] < 16 else None)


def read_jpeg_2000(path: Path) -> DecodedImage:
    """A JPEG 2000 file. Of a deep one, Pillow would lose the stated depth, the sign, and colours' lower bits."""
    with parsing(), _opened(path, "JPEG2000") as image:
        check_size(image.width * image.height)
        content = path.read_bytes()
        is_signed, highest_bit = divmod(content[content.index(_JPEG_2000_START) + _JPEG_2000_DEPTH], 128)
    if highest_bit < 8:
        return read_with_pillow(path, "JPEG2000")

    import imagecodecs

    with parsing():
        values = _by_codec(imagecodecs.jpeg2k_decode, content)
    return _of_planes(values, None if is_signed or highest_bit >= 15 else highest_bit + 1)


def read_png(path: Path, head: bytes) -> DecodedImage:
    """A PNG file that begins with `head`. Of 16-bit colour, Pillow would keep only the upper 8 bits."""
    if head[_PNG_DEPTH_AND_COLOUR] not in _PNG_DEEP_COLOUR:
        return read_with_pillow(path, "PNG")

    import imagecodecs

    with parsing(), _opened(path, "PNG") as image:
        check_size(image.width * image.height)
        orientation = _orientation(image)
        values = _by_codec(imagecodecs.png_decode, path.read_bytes())
    return _upright(_of_planes(values), orientation)


def read_tiff(path: Path) -> DecodedImage:
    """The one picture of a TIFF file. Smaller pages beside it are its previews."""
    import tifffile
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    # With a name of our own, as tifffile logs it.
    with parsing(), path.open("rb") as stream, tifffile.TiffFile(stream, name="an image") as tiff:
        series, *others = sorted(tiff.series, key=lambda series: -series.keyframe.size)
        page = series.keyframe
        if series.size > page.size or page.imagedepth > 1 or any(other.shape == series.shape for other in others):
            raise several_frames()
        check_size(page.imagewidth * page.imagelength * -(-page.samplesperpixel // 4))
        if page.compression not in tifffile.TIFF.DECOMPRESSORS:
            raise UnreadableImageError("the TIFF file is compressed in a way that cannot be decoded")
        if page.photometric in (PHOTOMETRIC.SEPARATED, PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB):
            return read_with_pillow(path, "TIFF")
        if page.photometric > PHOTOMETRIC.PALETTE:
            raise UnreadableImageError("the TIFF file holds a sensor's raw data or a rare kind of colour")
        values = page.asarray(maxworkers=1)
        if "S" in page.axes:
            values = np.moveaxis(values, page.axes.index("S"), -1)
        bits = _tiff_bits(page)
        if page.photometric == PHOTOMETRIC.PALETTE:
            palette = np.asarray(page.colormap).T
            values = palette[np.atleast_3d(values)[..., 0].astype(np.uint16)]
            bits = 16 if palette.max() > 255 else 8
        elif page.samplesperpixel in (2, 4) and EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
            values = values[..., :-1]  # the colours have been dimmed by it already
        elif page.samplesperpixel in (2, 4) and page.photometric != PHOTOMETRIC.RGB and not any(page.extrasamples):
            raise _not_one_picture(values.shape)
        orientation = page.tags.valueof("Orientation")
    picture = replace(_of_planes(values, bits), inverted=page.photometric == PHOTOMETRIC.MINISWHITE)
    return _upright(picture, orientation)


def read_array(path: Path, head: bytes) -> DecodedImage:
    """An .npy file that begins with `head`. It may have its colours first or last, and further axes of length 1."""
    if b"'|O'" in head:
        raise UnreadableImageError("the file holds Python objects, not numbers")
    with parsing():
        values = np.squeeze(np.load(path, mmap_mode="r", allow_pickle=False))
    if values.ndim == 3 and values.shape[0] in (3, 4) and values.shape[2] not in (3, 4):
        values = np.moveaxis(values, 0, 2)
    if values.ndim < 2 or values.shape[2:] not in ((), (3,), (4,)):
        raise _not_one_picture(values.shape)
    check_size(values.shape[0] * values.shape[1])
    # Four planes are as often four sequences or slices as they are colours with alpha.
    if values.shape[2:] == (4,) and values.dtype != np.uint8 and (values[..., 3] != values[:1, :1, 3]).any():
        raise _not_one_picture(values.shape)
    return _of_planes(np.array(values))


def _opened(path: Path, format_name: str) -> Image.Image:
    if format_name not in Image.OPEN:
        Image.init()
    # Given a name, Pillow maps an uncompressed TIFF into memory, and mixes up the width and height of a turned one.
    file = BytesIO(path.read_bytes()) if format_name == "TIFF" else path
    try:
        return Image.open(file, formats=[format_name])
    except Image.DecompressionBombError:
        raise too_large() from None
    except KeyError:
        raise UnreadableImageError(f"the file is in the format {format_name}, which needs a newer Pillow") from None


def _by_codec(decoder: Callable[[bytes], Any], content: bytes) -> np.ndarray:
    """Each codec has an error class of its own for damaged content."""
    try:
        return decoder(content)
    except RuntimeError as error:
        if "memory" in str(error).lower():
            raise MemoryError from None
        raise ValueError("the codec refused the file") from None


def _orientation(image: Image.Image) -> Any:
    """Editors leave broken EXIF data in sound pictures, which viewers then show as they are stored."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, struct.error):
        return None


def _in_plain_mode(image: Image.Image) -> Image.Image:
    """The image in 8-bit grey or colour, with alpha if it has any."""
    mode = "L" if image.mode in _GREY_MODES else "RGB"
    if image.has_transparency_data:
        mode += "A"
    return image if image.mode == mode else image.convert(mode)


def _jpeg_frame_header(content: bytes) -> bytes:
    """The bytes that give a JPEG file's depth, height and width; none if it has no such segment."""
    start = 2
    while content[start : start + 1] == b"\xff":
        if content[start + 1 : start + 2] in (b"\xc0", b"\xc1", b"\xc2", b"\xc3"):
            return content[start + 4 : start + 9]
        start += 2 + int.from_bytes(content[start + 2 : start + 4])
    return b""


def _tiff_bits(page: Any) -> int | None:
    """The depth of a TIFF page's values, unless it is only that of their container."""
    if page.dtype.kind != "u":
        return None
    highest = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    if 255 <= highest < 2**16 - 1 and (highest + 1).bit_count() == 1:
        return highest.bit_length()
    bits = int(np.max(page.bitspersample))
    return bits if bits < 16 else None


def _of_planes(values: np.ndarray, bits: int | None = None) -> DecodedImage:
    """The picture of grey or colour planes, which alpha may follow. `bits` is their depth, if the file states it."""
    if values.size == 0 or values.dtype.kind not in "biuf":
        raise UnreadableImageError("the file holds no real numbers")
    values = np.atleast_3d(values)
    if values.ndim > 3 or values.shape[2] > 4:
        raise _not_one_picture(values.shape)
    opacity = None
    if values.shape[2] in (2, 4):
        values, alpha = values[..., :-1], values[..., -1]
        if alpha.min() < alpha.max():  # some programs fill an unused alpha with zeros
            opacity = np.divide(alpha, alpha.max(), dtype=np.float32)
    if values.shape[2] == 1:
        values = values[..., 0]
    if bits:
        return DecodedImage(values, (0, 2**bits - 1), opacity=opacity)
    return DecodedImage(values, {np.uint8: EIGHT_BIT, np.bool_: (0, 1)}.get(values.dtype.type), opacity=opacity)


def _upright(picture: DecodedImage, orientation: Any) -> DecodedImage:
    if orientation not in _TURNS:
        return picture
    swapped, reversed_axes = _TURNS[orientation]

    def turned(array: np.ndarray) -> np.ndarray:
        return np.flip(array.swapaxes(0, 1) if swapped else array, reversed_axes)

    opacity = None if picture.opacity is None else turned(picture.opacity)
    return replace(picture, values=turned(picture.values), opacity=opacity)


def _not_one_picture(shape: tuple[int, ...]) -> UnreadableImageError:
    return UnreadableImageError(f"the file holds an array of shape {shape}, such as a volume, and not one picture")
