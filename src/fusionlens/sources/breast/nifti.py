"""Subtract two phases of an exam in NIfTI files: one 4-D file, or a 3-D file for each phase."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fusionlens.errors import InputError
from fusionlens.sources.breast import names
from fusionlens.sources.breast.subtraction import Subtraction, UnusableExamError, check_size

SUFFIXES = (".nii", ".nii.gz")
_RAS_TO_LPS = np.array([-1, -1, 1])[:, None]
_CHANNEL = re.compile(r"_000(\d)\.nii")  # as nnU-Net numbers them, from the pre-contrast phase


def nifti_subtraction(files: Sequence[Path], post: int, series: str | None) -> Subtraction:
    try:
        import nibabel
    except ImportError:
        raise InputError("NIfTI files need nibabel: install fusionlens[imaging].") from None

    files = [file for file in files if not series or re.search(series, file.name, re.IGNORECASE)]
    files = [file for file in files if not names.is_other_kind(file.name) and not names.is_segmentation(file.name)]
    try:
        volumes = {file.name: nibabel.load(file) for file in files}
        return _subtract(*_pre_and_post(volumes, post))
    except UnusableExamError:
        raise
    except (OSError, EOFError, ValueError, zlib.error, nibabel.filebasedimages.ImageFileError):
        raise UnusableExamError("a NIfTI file is damaged") from None


def _pre_and_post(volumes: dict[str, Any], post: int) -> tuple[tuple[Any, int], tuple[Any, int]]:
    """Each as a file and a place on its time axis."""
    dynamic = {name: volume for name, volume in volumes.items() if volume.shape[3:4] > (1,)}
    said = {name: int(n[1]) if (n := _CHANNEL.search(name)) else names.named_phase(name) for name in volumes}
    before = [(volumes[name], 0) for name in volumes if said[name] == names.PRE and name not in dynamic]
    if len(dynamic) == 1 and len(before) <= 1:
        ((name, volume),) = dynamic.items()
        phases = before + [(volume, at) for at in range(volume.shape[3])]
        if not before and said[name] not in (None, names.PRE):
            raise UnusableExamError("the pre-contrast phase is missing")
        if post >= len(phases):
            raise UnusableExamError(f"post-contrast phase {post} is missing")
        return phases[0], phases[post]
    after = [name for name in volumes if said[name] == post]
    after = after or [name for name in volumes if said[name] == names.SOME_POST and post == 1]
    if dynamic or len(before) != 1 or len(after) != 1:
        raise UnusableExamError(
            f"the phases are ambiguous: the NIfTI files are not named as one pre and one post_{post}"
        )
    return before[0], (volumes[after[0]], 0)


def _subtract(pre: tuple[Any, int], post: tuple[Any, int]) -> Subtraction:
    first, second = pre[0], post[0]
    if not (first.header["sform_code"] or first.header["qform_code"]):
        raise UnusableExamError("the NIfTI file does not say which way the patient lies")
    if first.ndim < 3 or first.shape[:3] != second.shape[:3] or not np.allclose(first.affine, second.affine, atol=0.01):
        raise UnusableExamError("the phases do not have the same slices")
    check_size(first.shape[:3])
    before, after = (
        np.asarray(volume.dataobj[:, :, :, at] if volume.ndim > 3 else volume.dataobj, np.float32)
        for volume, at in (pre, post)
    )
    across, down, through, corner = (first.affine[:3] * _RAS_TO_LPS).T
    values = (after - before).reshape(first.shape[:3]).T
    return Subtraction(values, corner + np.arange(len(values))[:, None] * through, down, across)
