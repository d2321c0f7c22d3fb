"""What a file is, by its first bytes. Its name is often wrong or missing."""

import re

HEAD_BYTES = 352  # as far as NIfTI's mark

_JPEG_LS = rb"\xff\xd8\xff(\xf7|\xe8.{32}\xff\xe8.{6}\xff\xd8\xff\xf7)"  # bare, or after a SPIFF header
_READ = {
    "DICOM": rb".{128}DICM",  # first, as its preamble may be another format's header
    "JPEG": rb"(?!" + _JPEG_LS + rb")\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "NPY": rb"\x93NUMPY",
    "BMP": rb"BM",
    "GIF": rb"GIF8[79]a",
    "WEBP": rb"RIFF.{4}WEBP",
    "JPEG2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "AVIF": rb".{4}ftypavi[fs]",
    "PPM": rb"P[1-6]\s",
}
_DICOM_WITHOUT_PREAMBLE = rb"[\x02\x08]\0.\0|\0\x08\0."  # a tag of the first groups, in either byte order
_NOT_READ = {
    "a NIfTI volume": rb".{344}n[+i]1\0|.{4}n[+i]2\0",
    "an Analyze volume's header": rb"\x5c\x01\0\0|\0\0\x01\x5c",
    "an NRRD volume": rb"NRRD",
    "a MetaImage volume": rb"(ObjectType|NDims) *=",
    "compressed with gzip, as a .nii.gz volume is": rb"\x1f\x8b",
    "a ZIP archive, as an .npz or .pt file is": rb"PK\x03\x04",
    "an archive": rb"BZh|\xfd7zXZ|7z\xbc\xaf|Rar!|.{257}ustar",
    "an HDF5 or MATLAB file": rb"\x89HDF|MATLAB",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "a PDF or PostScript document": rb"%PDF|%!PS",
    "a HEIC photo": rb".{4}ftyp(hei[cxms]|hev[cx]|m[is]f1)",
    "a video": rb".{4}(ftyp|moov)|RIFF.{4}AVI |\x1aE\xdf\xa3",
    "a JPEG-LS picture": _JPEG_LS,
    "a JPEG XL picture": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "a Photoshop picture": rb"8BPS",
    "an SVG drawing": rb"\s*<.*\bsvg\b",
    "a web page or XML document": rb"\s*<[!?a-zA-Z]",
    "a Git LFS pointer, whose content was not fetched": rb"version https://git-lfs",
    "empty": rb"\Z",
}


def image_format(head: bytes) -> str | None:
    """The format of a file that begins with `head`, if it is one that is read. Most have Pillow's names.

    >>> image_format(b"GIF89a"), image_format(b"%PDF-1.7")
    ('GIF', None)
    """
    name = _first_match(_READ, head)
    if name is None and other_content(head) is None and re.match(_DICOM_WITHOUT_PREAMBLE, head, re.DOTALL):
        return "DICOM"
    return name


def other_content(head: bytes) -> str | None:
    """What a file that begins with `head` is, in words that follow "the file is", if it is known and not read.

    >>> other_content(b"NRRD0004")
    'an NRRD volume'
    """
    return _first_match(_NOT_READ, head)


def has_dicom_mark(head: bytes) -> bool:
    """Whether a file that begins with `head` says that it is DICOM."""
    return _first_match(_READ, head) == "DICOM"


def is_nifti(head: bytes) -> bool:
    """Whether a file that begins with `head` is NIfTI, and not compressed."""
    return other_content(head) == "a NIfTI volume"


def _first_match(patterns: dict[str, bytes], head: bytes) -> str | None:
    return next((name for name, pattern in patterns.items() if re.match(pattern, head, re.DOTALL)), None)
