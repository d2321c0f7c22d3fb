"""Subtract two phases of an exam in NIfTI files: one 4-D file, or a 3-D file for each phase."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fusionlens.errors import InputError
from fusionlens.sources.breast import names
from fusionlens.sources.breast.subtraction import Subtraction, UnusableExamError, check_size, reading_exam

SUFFIXES = (".nii", ".nii.gz")
_RAS_TO_LPS = np.array([-1, -1, 1])[:, None]
_CHANNEL = re.compile(r"_000(\d)\.nii")  # as nnU-Net numbers them, from the pre-contrast phase


class _Phase(NamedTuple):
    volume: Any  # nibabel's image
    time: int = 0  # the place on its fourth axis


def nifti_subtraction(files: Sequence[Path], post: int, series: str | None) -> Subtraction:
    """Post-contrast phase `post` minus the pre-contrast phase, among the `files` whose names match `series`."""
    try:
        import nibabel
    except ImportError:
        raise InputError("NIfTI files need nibabel: install fusionlens[imaging].") from None

    files = [file for file in files if not series or re.search(series, file.name, re.IGNORECASE)]
    files = [file for file in files if not names.is_other_kind(file.name) and not names.is_segmentation(file.name)]
    with reading_exam("NIfTI"):
        for file in files:
            file.open("rb").close()  # nibabel calls any file that it cannot open one of an unknown format
        volumes = {file.name: nibabel.load(file) for file in files}
    return _subtract(*_pre_and_post(volumes, post))


def _pre_and_post(volumes: dict[str, Any], post: int) -> tuple[_Phase, _Phase]:
    dynamic = {name: volume for name, volume in volumes.items() if volume.ndim > 3 and volume.shape[3] > 1}
    named_phases = {name: _named_phase(name) for name in volumes}
    before = [_Phase(volumes[name]) for name in volumes if named_phases[name] == names.PRE and name not in dynamic]
    if len(dynamic) == 1 and len(before) <= 1:
        name, volume = dynamic.popitem()
        phases = before + [_Phase(volume, time) for time in range(volume.shape[3])]
        if not before and named_phases[name] not in (None, names.PRE):
            raise UnusableExamError("the pre-contrast phase is missing")
        if post >= len(phases):
            raise UnusableExamError(f"post-contrast phase {post} is missing")
        return phases[0], phases[post]
    after = [name for name in volumes if named_phases[name] == post]
    if not after and post == 1:
        after = [name for name in volumes if named_phases[name] == names.SOME_POST]
    if dynamic or len(before) != 1 or len(after) != 1:
        raise UnusableExamError(
            f"the phases are ambiguous: the NIfTI files are not named as one pre and one post_{post}"
        )
    return before[0], _Phase(volumes[after[0]])


def _named_phase(file_name: str) -> int | None:
    channel = _CHANNEL.search(file_name)
    return int(channel[1]) if channel else names.named_phase(file_name)


def _subtract(pre: _Phase, post: _Phase) -> Subtraction:
    first, second = pre.volume, post.volume
    if not (first.header["sform_code"] or first.header["qform_code"]):
        raise UnusableExamError("the NIfTI file does not say which way the patient lies")
    if first.ndim < 3 or first.shape[:3] != second.shape[:3] or not np.allclose(first.affine, second.affine, atol=0.01):
        raise UnusableExamError("the phases do not have the same slices")
    check_size(first.shape[:3])
    placement = (first.affine[:3] * _RAS_TO_LPS).T
    steps, corner = placement[:3], placement[3]
    slice_axis = _slice_axis(first.shape[:3], steps)
    axes = [slice_axis, *(axis for axis in (2, 1, 0) if axis != slice_axis)]
    values = (_voxels(post) - _voxels(pre)).transpose(axes)
    through, down, across = steps[axes]
    corners = corner + np.arange(len(values))[:, None] * through
    return Subtraction(values, corners, down, across)


def _slice_axis(shape: tuple[int, ...], steps: np.ndarray) -> int:
    """The array's axis along which the scanner's slices follow each other. `steps` is each axis's move in the patient.

    Converters reorder the axes, so only the geometry tells: within a slice, pixels are square, and so is most often
    the matrix.
    """
    spacing = np.linalg.norm(steps, axis=1)
    for lengths in (spacing, np.array(shape)):
        odd_ones = [axis for axis in range(3) if np.isclose(lengths[axis - 1], lengths[axis - 2], rtol=1e-3)]
        if len(odd_ones) == 1:
            return odd_ones[0]
        if not odd_ones and lengths is spacing:
            return int(spacing.argmax())
    # The volume was resampled and cut. Slices run along its shortest side, unless it lost its back, as axial ones do.
    shortest = 2 - int(np.argmin(shape[::-1]))
    runs_backward = np.abs(steps[shortest]).argmax() == 1
    return int(np.abs(steps[:, 2]).argmax()) if runs_backward and shortest != 2 else shortest


def _voxels(phase: _Phase) -> np.ndarray:
    volume = phase.volume
    with reading_exam("NIfTI"):
        stored = volume.dataobj[:, :, :, phase.time] if volume.ndim > 3 else volume.dataobj
        return np.asarray(stored, np.float32).reshape(volume.shape[:3])
