"""A NIfTI file's voxels, and where in the patient they lie."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fusionlens.errors import InputError
from fusionlens.inputs.scans.refusals import UnusableExamError, check_size, reading_exam

NIFTI_SUFFIXES = (".nii", ".nii.gz")
_RAS_TO_LPS = np.array([-1, -1, 1])[:, None]
_MILLIMETRES = {1: 1000, 3: 0.001}  # by the header's code for metres and for microns
_SPATIAL_UNIT = 0b111  # its bits in that code


def nifti_files(files: Sequence[Path]) -> list[Path]:
    """Those of an exam's `files` that are NIfTI; none if the exam is there as DICOM too."""
    if any(file.suffix.lower() == ".dcm" for file in files):
        return []
    return [file for file in files if file.name.lower().endswith(NIFTI_SUFFIXES)]


def open_nifti(file: Path) -> Any:
    """nibabel's image of the file. No voxel is read."""
    try:
        import nibabel
    except ImportError:
        raise InputError("NIfTI files need nibabel: install fusionlens[imaging].") from None

    with reading_exam("NIfTI"):
        file.open("rb").close()  # nibabel calls any file that it cannot open one of an unknown format
        return nibabel.load(file)


def placement(image: Any) -> tuple[np.ndarray, np.ndarray]:
    """The move in the patient along each of the image's three axes, (3, 3), and the position of its first voxel."""
    if not (image.header["sform_code"] or image.header["qform_code"]):
        raise UnusableExamError("the NIfTI file does not say which way the patient lies")
    unit = _MILLIMETRES.get(int(image.header["xyzt_units"]) & _SPATIAL_UNIT, 1)
    moves = (image.affine[:3] * _RAS_TO_LPS * unit).T
    return moves[:3], moves[3]


def voxels(image: Any, time: int = 0) -> np.ndarray:
    """The rescaled values as float32, at the place `time` of a fourth axis if there is one."""
    check_size(image.shape[:3])
    with reading_exam("NIfTI"):
        stored = image.dataobj[:, :, :, time] if image.ndim > 3 else image.dataobj
        return np.asarray(stored, np.float32).reshape(image.shape[:3])
