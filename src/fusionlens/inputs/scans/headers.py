"""The few DICOM attributes that place a slice in space and time.

An exam has hundreds of files with some 300 attributes each, and parsing them all takes most of its time. Plain
little-endian files are therefore skimmed here, which on a real exam is about ten times as fast as pydicom with
`specific_tags` (`python -m benchmarks sources`). pydicom reads every other kind, and decodes all pixels.
"""

import mmap
import struct
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pydicom
from pydicom.datadict import DicomDictionary, tag_for_keyword
from pydicom.multival import MultiValue
from pydicom.uid import (
    CTImageStorage,
    DeflatedExplicitVRLittleEndian,
    EnhancedCTImageStorage,
    EnhancedMRImageStorage,
    ExplicitVRBigEndian,
    ImplicitVRLittleEndian,
    MRImageStorage,
)

Header = dict[str, Any]  # by keyword: text as DICOM stores it, with backslashes between values, or a binary number

KEYWORDS = (
    "TransferSyntaxUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID", "Modality", "Manufacturer",
    "ImageType", "SeriesDescription", "Laterality", "ImageLaterality", "ScanOptions", "RepetitionTime", "EchoTime",
    "FlipAngle", "SeriesTime", "AcquisitionTime", "AcquisitionDateTime", "TriggerTime", "AcquisitionNumber",
    "InstanceNumber", "TemporalPositionIdentifier", "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing",
    "NumberOfFrames", "Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored", "PixelRepresentation",
    "RescaleSlope", "RescaleIntercept", "PhotometricInterpretation",
)  # fmt: skip
PHILIPS_SCALE = 0x2005100E
ONLY_MR = ("MR",)
_SLICE_CLASSES = (MRImageStorage, EnhancedMRImageStorage, CTImageStorage, EnhancedCTImageStorage)

# Where a multi-frame file keeps, for one frame or for all, what other files have at the top.
_FUNCTIONAL_GROUPS = {
    "PlanePositionSequence": {"ImagePositionPatient": "ImagePositionPatient"},
    "PlaneOrientationSequence": {"ImageOrientationPatient": "ImageOrientationPatient"},
    "PixelMeasuresSequence": {"PixelSpacing": "PixelSpacing"},
    "PixelValueTransformationSequence": {"RescaleSlope": "RescaleSlope", "RescaleIntercept": "RescaleIntercept"},
    "FrameContentSequence": {
        "TemporalPositionIndex": "TemporalPositionIdentifier",
        "FrameAcquisitionDateTime": "AcquisitionDateTime",
    },
    "MRImageFrameTypeSequence": {"FrameType": "ImageType"},
    "CTImageFrameTypeSequence": {"FrameType": "ImageType"},
    "MREchoSequence": {"EffectiveEchoTime": "EchoTime"},
    "MRTimingAndRelatedParametersSequence": {"RepetitionTime": "RepetitionTime", "FlipAngle": "FlipAngle"},
}

_TAGS = {tag: keyword for keyword in KEYWORDS if (tag := tag_for_keyword(keyword))}
_BINARY = {tag for tag in _TAGS if DicomDictionary[tag][0] == "US"}
_WANTED = {*_TAGS, PHILIPS_SCALE}
_MODALITY = 0x00080060
_PER_FRAME_GROUPS = 0x52009230
_PIXEL_DATA = 0x7FE00010
_DELIMITERS = 0xFFFE  # a group
_SEQUENCE_END = 0xFFFEE0DD
_UNDEFINED = 0xFFFFFFFF  # a length
_LONG_VRS = {b"OB", b"OD", b"OF", b"OL", b"OV", b"OW", b"SQ", b"SV", b"UC", b"UN", b"UR", b"UT", b"UV"}
_read_start = struct.Struct("<HH2sH").unpack_from  # of an attribute: group, element, kind of value, short length
_read_long = struct.Struct("<I").unpack_from


def read_headers(path: Path, modalities: Collection[str] = ONLY_MR) -> list[Header]:
    """One header a frame; none if the file is not DICOM. Where known, "pixels" is their offset and length.

    A file of none of the `modalities` is read only as far as it takes to tell.
    """
    with path.open("rb") as file:
        marked = file.read(132)[128:] == b"DICM"
        if marked:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                if header := _skim(data, modalities):
                    return [header]
    return parse(path, modalities) if marked or path.suffix.lower() == ".dcm" else []


def parse(path: Path, modalities: Collection[str] = ONLY_MR) -> list[Header]:
    """One header a frame, read by pydicom."""
    dataset = pydicom.dcmread(path, force=True, stop_before_pixels=True)
    if "SOPClassUID" not in dataset and "DirectoryRecordSequence" not in dataset:
        raise ValueError("not DICOM")
    if dataset.get("SOPClassUID") in _SLICE_CLASSES and "Rows" not in dataset:
        raise ValueError("cut short")
    top: Header = {keyword: _text(dataset.get(keyword)) for keyword in KEYWORDS if keyword in dataset}
    if PHILIPS_SCALE in dataset:
        scale = dataset[PHILIPS_SCALE].value
        top["scale"] = struct.unpack("<f", scale)[0] if isinstance(scale, bytes) else scale
    if top.get("Modality") not in modalities or "PerFrameFunctionalGroupsSequence" not in dataset:
        return [top]
    for shared in dataset.get("SharedFunctionalGroupsSequence", []):
        top |= _of_groups(shared)
    top.pop("AcquisitionTime", None)  # that of the file would hide those of its frames
    frames = enumerate(dataset.PerFrameFunctionalGroupsSequence)
    return [top | _of_groups(groups) | {"frame": number} for number, groups in frames]


def _of_groups(groups: pydicom.Dataset) -> Header:
    return {
        keyword: _text(item.get(name))
        for sequence, names in _FUNCTIONAL_GROUPS.items()
        for item in groups.get(sequence, [])
        for name, keyword in names.items()
        if name in item
    }


def _text(value: Any) -> str:
    if isinstance(value, MultiValue):
        return "\\".join(map(str, value))
    return "" if value is None else str(value)


def _skim(data: mmap.mmap, modalities: Collection[str]) -> Header | None:
    """Step from attribute to attribute up to the pixels. None if the file is not of the plain kind."""
    header: Header = {}
    at = 132  # past the preamble
    end = len(data) - 12
    depth = 0  # in sequences
    implicit = False
    while at <= end:
        group, element, kind, length = _read_start(data, at)
        if group == _DELIMITERS:  # of items in a sequence of undefined length
            (length,) = _read_long(data, at + 4)
            if group << 16 | element == _SEQUENCE_END:
                depth -= 1
            at += 8 if length == _UNDEFINED else 8 + length
            continue
        if implicit and group != 2:
            (length,) = _read_long(data, at + 4)
        elif kind in _LONG_VRS:
            at += 4
            (length,) = _read_long(data, at + 4)
        at += 8
        tag = group << 16 | element
        if group >= 0x5200 and not depth and tag in (_PER_FRAME_GROUPS, _PIXEL_DATA):
            plain = tag == _PIXEL_DATA and header.get("NumberOfFrames", "") in ("", "1")
            return header | {"pixels": (at, None if length == _UNDEFINED else length)} if plain else None
        if length == _UNDEFINED:
            if kind == b"UN":  # its content is in another encoding
                return None
            depth += 1
            continue
        if tag in _WANTED and not depth:
            value = data[at : at + length]
            if tag == PHILIPS_SCALE:
                header["scale"] = struct.unpack("<f", value)[0] if length == 4 else None
            elif tag in _BINARY:
                header[_TAGS[tag]] = str(int.from_bytes(value, "little"))
            else:
                text = header[_TAGS[tag]] = value.decode("latin-1").strip("\0 ")
                if tag == _MODALITY and text not in modalities:
                    return header
                if group == 2 and text in (ExplicitVRBigEndian, DeflatedExplicitVRLittleEndian):
                    return None
                implicit = implicit or (group == 2 and text == ImplicitVRLittleEndian)
        at += length
    return None
