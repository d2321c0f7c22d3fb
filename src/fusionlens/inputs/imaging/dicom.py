"""A DICOM picture, through the standard's steps: padding, rescale, window or lookup table, and polarity."""

import re
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi, apply_windowing, get_decoder
from pydicom.uid import UID, ExplicitVRBigEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian, JPEGExtended12Bit

from fusionlens.inputs.imaging.decoded import DecodedImage, UnreadableImageError, check_size, parsing, several_frames
from fusionlens.inputs.imaging.windows import WindowSetting, chosen_window

_PIXEL_DATA = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# Where an enhanced file keeps what a classic one has at its top level.
_FUNCTIONAL_GROUPS = (
    "PixelValueTransformationSequence",
    "FrameVOILUTSequence",
    "PixelMeasuresSequence",
    "FramePixelDataPropertiesSequence",
)
_SPACINGS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio")
_MOST_UNEVEN_PIXEL = 20  # times as high as wide, or as wide as high; beyond that, the spacing is a placeholder
_FAINT = 0.3  # of the contrast that the values have without a window
_PADDING = {
    "PixelPaddingValue": "PixelPaddingRangeLimit",
    "FloatPixelPaddingValue": "FloatPixelPaddingRangeLimit",
    "DoubleFloatPixelPaddingValue": "DoubleFloatPixelPaddingRangeLimit",
}
_SYNTAXES = {  # by whether the value representation is implicit, and whether the low byte comes first
    (False, True): ExplicitVRLittleEndian,
    (False, False): ExplicitVRBigEndian,
}


def read_dicom(path: Path, window: WindowSetting = "auto") -> DecodedImage:
    """The picture of a one-frame DICOM file. `window` is the image input's setting."""
    with parsing():
        dataset = pydicom.dcmread(path, force=True, defer_size="1 MB")
        _require_one_picture(dataset)
        stored = dicom_pixels(dataset)
        if stored.shape not in ((dataset.Rows, dataset.Columns), (dataset.Rows, dataset.Columns, 3)):
            raise ValueError("the pixels do not fit the header")
        _lift_functional_groups(dataset)
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            picture = _from_palette(stored, dataset)
        elif stored.ndim == 3:
            picture = DecodedImage(stored, _stated_limits(stored, dataset))
        else:
            picture = _grey(stored, dataset, window)
        return replace(picture, pixel_height=_pixel_height(dataset))


def dicom_pixels(dataset: Dataset) -> np.ndarray:
    """The stored values of a DICOM file, in whichever way they are compressed."""
    if not dataset.file_meta.get("TransferSyntaxUID"):  # old files have no preamble
        encoding: Any = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = _SYNTAXES.get(encoding, ImplicitVRLittleEndian)
    syntax = dataset.file_meta.TransferSyntaxUID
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


def _require_one_picture(dataset: Dataset) -> None:
    if not any(keyword in dataset for keyword in _PIXEL_DATA):
        sop_class = UID(str(dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID") or ""))
        if sop_class.type != "SOP Class":
            raise ValueError("neither pixels nor a known class")
        if "Image" in sop_class.name:
            raise UnreadableImageError("the DICOM file has no pixels: they were removed, or it is cut short")
        raise UnreadableImageError(f"the file is DICOM of the class {sop_class.name}, which holds no picture")
    if any(frames > 1 for frames in _numbers(dataset, "NumberOfFrames")):
        raise several_frames()
    check_size(int(str(dataset.Rows)) * int(str(dataset.Columns)))  # by text, as a damaged file may have two values


def _lift_functional_groups(dataset: Dataset) -> None:
    """Put what the functional groups say of the one frame where pydicom's steps look for it."""
    for keyword in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for groups in (dataset.get(keyword) or [])[:1]:
            for name in _FUNCTIONAL_GROUPS:
                for group in (groups.get(name) or [])[:1]:
                    dataset.update(group)


def _from_palette(stored: np.ndarray, dataset: Dataset) -> DecodedImage:
    """Some scanners keep 8-bit colours in entries of 16, so the palette itself tells its depth."""
    dataset.pop("PixelPresentation", None)  # with which pydicom takes the palette for a supplement to grey
    palette = apply_color_lut(np.arange(2 ** min(dataset.BitsStored, 16)), dataset)[:, :3]
    return DecodedImage(palette[stored], (0, 65535 if palette.max() > 255 else 255))


def _grey(stored: np.ndarray, dataset: Dataset, window: WindowSetting) -> DecodedImage:
    rescale = _rescale_tags(dataset)
    is_deep = dataset.BitsAllocated > 8
    is_ct = dataset.get("Modality") == "CT" and (is_deep or rescale.get("RescaleIntercept", 0) < 0)
    # Where a file has both marks, as digital radiographs must, they are one inversion.
    inverted = dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
    picture = DecodedImage(stored, inverted=inverted, opacity=_unpadded(stored, dataset))

    def rescaled(values: np.ndarray) -> np.ndarray:
        return apply_modality_lut(values, rescale)

    takes_one_window = is_ct or (is_deep and chosen_window(window) is not None)
    takes_own_window = window == "file" or (window != "range" and not takes_one_window)
    if takes_own_window and (own_window := _own_window(dataset)):
        shades = _by_table(stored, lambda values: own_window(rescaled(values)))
        # A window that shows nothing, or next to nothing of 8-bit values, was left over from other pixels.
        if np.ptp(shades) > (0 if is_deep else _FAINT * np.ptp(stored.astype(np.int16)) / 255):
            return replace(picture, values=shades, limits=(0, 1))
    if takes_one_window:
        return replace(picture, values=_by_table(stored, rescaled), unit="hounsfield" if is_ct else None)
    if "ModalityLUTSequence" in rescale:
        return replace(picture, values=_by_table(stored, rescaled))

    # Without a window, a rescale moves the ends of the scale with the values. Only its sign matters.
    picture = replace(picture, inverted=inverted != (rescale.get("RescaleSlope", 1) < 0))
    if dataset.get("Modality") in ("MR", "PT"):
        return replace(picture, unit="arbitrary")
    return replace(picture, limits=_stated_limits(picture.shown_values, dataset))


def _rescale_tags(dataset: Dataset) -> Dataset:
    """A data set for `apply_modality_lut`, which wants a slope and an intercept, where files have one or empty ones."""
    tags = _empty_like(dataset)
    if dataset.get("ModalityLUTSequence"):
        tags.ModalityLUTSequence = dataset.ModalityLUTSequence
    else:
        tags.RescaleSlope = next(iter(_numbers(dataset, "RescaleSlope")), 1) or 1
        tags.RescaleIntercept = next(iter(_numbers(dataset, "RescaleIntercept")), 0)
    return tags


def _own_window(dataset: Dataset) -> Callable[[np.ndarray], np.ndarray] | None:
    """The file's first lookup table or else its first window, from rescaled values to 0..1. None if it has neither."""
    tags = _empty_like(dataset)
    table = deepcopy((dataset.get("VOILUTSequence") or [Dataset()])[0])
    if table.get("LUTDescriptor") and table.get("LUTData"):
        entries, first, bits = table.LUTDescriptor
        table.LUTDescriptor = [entries, first, 16]  # at 8, pydicom cannot reach past entry 255
        if table["LUTData"].VR == "OW" and len(table.LUTData) == entries:  # two entries to a word
            table.add_new("LUTData", "US", list(table.LUTData))
        tags.VOILUTSequence = [table]
        highest = int(apply_voi(np.arange(entries or 2**16) + first, tags).max())
        white = 2 ** (highest.bit_length() if bits == 16 or highest >= 2**bits else bits) - 1  # 16 is often untrue
        return lambda values: apply_voi(np.rint(np.nan_to_num(values)).astype(np.int64), tags) / max(white, 1)

    centres = _numbers(dataset, "WindowCenter")
    widths = _numbers(dataset, "WindowWidth")
    if not centres or not widths or widths[0] <= 0:
        return None
    function = str(dataset.get("VOILUTFunction", "")).upper()
    if function not in ("SIGMOID", "LINEAR_EXACT"):
        # LINEAR takes half a unit off, which suits only whole numbers.
        is_coarse = "PixelData" in dataset and abs(_rescale_tags(dataset).get("RescaleSlope", 1)) >= 1
        function = "LINEAR" if is_coarse and widths[0] > 1 else "LINEAR_EXACT"
    tags.WindowCenter, tags.WindowWidth, tags.VOILUTFunction = centres[0], widths[0], function
    tags.PhotometricInterpretation = "MONOCHROME2"
    tags.BitsStored, tags.PixelRepresentation = 1, 0  # pydicom gives the range of these bits, so 0..1

    def windowed(values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):  # far below a sigmoid's centre
            return apply_windowing(values, tags)

    return windowed


def _empty_like(dataset: Dataset) -> Dataset:
    """A data set with no attributes, whose lookup tables have the byte order of `dataset`."""
    empty = Dataset()
    empty.file_meta = dataset.file_meta
    return empty


def _by_table(stored: np.ndarray, steps: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`steps(stored)` as float32. A film has millions of pixels and few values, so each value is worked out once."""
    if stored.dtype.kind == "f" or stored.dtype.itemsize > 2:
        return steps(stored).astype(np.float32)
    every_value = np.arange(2 ** (8 * stored.dtype.itemsize)).astype(stored.dtype)  # negative ones last
    return steps(every_value.astype(np.int64)).astype(np.float32)[stored]


def _stated_limits(stored: np.ndarray, dataset: Dataset) -> tuple[int, int] | None:
    """The range of the stored bits. Many programs write 16 whatever the depth, so that states nothing."""
    if stored.dtype.kind == "f" or dataset.BitsStored >= 16 or stored.min() < 0:
        return None
    return 0, 2 ** (dataset.BitsStored - dataset.PixelRepresentation) - 1


def _unpadded(stored: np.ndarray, dataset: Dataset) -> np.ndarray | None:
    """False for each pixel that the file marks as padding; None if there is none."""
    for value, limit in _PADDING.items():
        if ends := _numbers(dataset, value):
            ends += _numbers(dataset, limit)
            if stored.dtype.kind in "iu" and stored.dtype.itemsize == 2:  # often written with the wrong signedness
                ends = np.array(ends, np.int64).astype(stored.dtype).tolist()
            padding = (stored >= min(ends)) & (stored <= max(ends))
            return ~padding if padding.any() else None
    return None


def _pixel_height(dataset: Dataset) -> float:
    for keyword in _SPACINGS:
        match _numbers(dataset, keyword):
            case [height, width] if width > 0 and 1 / _MOST_UNEVEN_PIXEL <= height / width <= _MOST_UNEVEN_PIXEL:
                return height / width
    return 1


def _numbers(dataset: Dataset, keyword: str) -> list[float]:
    """An attribute's values; none if it is absent, empty or no number. A decimal comma is a known fault of exports."""
    try:
        value = dataset.get(keyword)
        items = value if isinstance(value, MultiValue | list) else [value]
        numbers = [float(str(item).replace(",", ".")) for item in items]
    except ValueError:
        return []
    return numbers if np.isfinite(numbers).all() else []
