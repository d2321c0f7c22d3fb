"""The slices of an exam: where and when each was taken, and its values."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels import get_decoder

from fusionlens.inputs.imaging.decoded import UnreadableImageError
from fusionlens.inputs.imaging.dicom import dicom_pixels
from fusionlens.inputs.scans.headers import ONLY_MR, Header, read_headers
from fusionlens.inputs.scans.refusals import UnusableExamError, reading_exam

_GEOMETRY = {"ImagePositionPatient": 3, "ImageOrientationPatient": 6, "PixelSpacing": 2}
_PIXEL_OPTIONS = {
    "rows": "Rows",
    "columns": "Columns",
    "samples_per_pixel": "SamplesPerPixel",
    "bits_allocated": "BitsAllocated",
    "bits_stored": "BitsStored",
    "pixel_representation": "PixelRepresentation",
}


@dataclass(frozen=True, eq=False)
class Slice:
    """One image: a file, or a frame of one. An attribute that it lacks reads as empty."""

    path: Path
    header: Header

    def text(self, keyword: str) -> str:
        return self.header.get(keyword, "")

    def numbers(self, keyword: str) -> tuple[float, ...]:
        return _numbers(self.text(keyword))

    def number(self, keyword: str) -> float | None:
        return next(iter(self.numbers(keyword)), None)

    @property
    def placed(self) -> bool:
        return all(len(self.numbers(keyword)) == count for keyword, count in _GEOMETRY.items())

    @property
    def acquired(self) -> float | None:
        """Seconds since midnight."""
        return seconds(self.text("AcquisitionTime") or self.text("AcquisitionDateTime")[8:])

    @property
    def display_scale(self) -> float:
        """Philips scales each series for display by its own factor. Values divided by this compare across series."""
        scale = self.header.get("scale") if "philips" in self.text("Manufacturer").lower() else None
        return scale * (self.number("RescaleSlope") or 1) if scale else 1


def read_slices(files: Iterable[Path], modalities: Collection[str] = ONLY_MR) -> list[Slice]:
    """Every slice of these `modalities` in `files`. A slice that was copied twice counts once."""
    slices = {}
    for path in files:
        with reading_exam("DICOM"):
            headers = read_headers(path, modalities)
        for header in headers:
            if header.get("Modality", "MR") in modalities and "Rows" in header:
                identity = tuple(item for item in header.items() if item[0] != "pixels")
                slices[identity if header.get("SOPInstanceUID") else (path, identity)] = Slice(path, header)
    return list(slices.values())


def slice_values(slices: Iterable[Slice]) -> Iterator[np.ndarray]:
    """Each slice's rescaled values, as float32."""
    frames_of = lru_cache(maxsize=2)(_all_frames)
    for one in slices:
        with reading_exam("DICOM", damaged="the pixels of a DICOM file are damaged"):
            stored = _plain_pixels(one)
            if stored is None:
                frames = frames_of(one.path)
                frame = one.header.get("frame", 0)
                if frame >= len(frames):
                    raise ValueError("fewer frames than the header describes")
                stored = frames[frame]
        values = stored.astype(np.float32)
        slope = one.number("RescaleSlope") or 1
        intercept = one.number("RescaleIntercept") or 0
        if slope != 1 or intercept != 0:
            values = values * slope + intercept
        yield values


def seconds(time: str) -> float | None:
    """The seconds since midnight of a DICOM time: HHMMSS.fraction, of which any tail may be missing."""
    without_zone = time.split("+")[0].split("-")[0]
    whole, _, fraction = without_zone.replace(":", "").partition(".")
    if not (whole + fraction).isdigit() or not whole:
        return None
    whole = whole.ljust(6, "0")
    return int(whole[:2]) * 3600 + int(whole[2:4]) * 60 + float(f"{whole[4:6]}.{fraction}0")


@lru_cache(maxsize=4096)
def _numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split("\\")))
    except ValueError:
        return ()


def _plain_pixels(one: Slice) -> np.ndarray | None:
    """Uncompressed pixels, read without parsing the header again."""
    offset, length = one.header.get("pixels", (0, None))
    if length is None:
        return None
    with one.path.open("rb") as file:
        file.seek(offset)
        stored = file.read(length)
    options: dict[str, Any] = {option: int(one.text(keyword)) for option, keyword in _PIXEL_OPTIONS.items()}
    options |= {"number_of_frames": 1, "photometric_interpretation": "MONOCHROME2", "pixel_keyword": "PixelData"}
    return get_decoder(one.text("TransferSyntaxUID")).as_array(stored, **options)[0]


def _all_frames(path: Path) -> np.ndarray:
    dataset = pydicom.dcmread(path, force=True)
    try:
        return dicom_pixels(dataset).reshape(-1, dataset.Rows, dataset.Columns)
    except UnreadableImageError as error:
        raise UnusableExamError(str(error)) from None
