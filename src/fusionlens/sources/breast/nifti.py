"""Subtract two phases of an exam in NIfTI files: one 4-D file, or a 3-D file for each phase."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fusionlens.inputs.scans.names import is_segmentation
from fusionlens.inputs.scans.nifti import open_nifti, placement, voxels
from fusionlens.inputs.scans.refusals import UnusableExamError
from fusionlens.sources.breast import names
from fusionlens.sources.breast.subtraction import Subtraction

_CHANNEL = re.compile(r"_000(\d)\.nii")  # as nnU-Net numbers them, from the pre-contrast phase


class _Phase(NamedTuple):
    volume: Any  # nibabel's image
    time: int = 0  # the place on its fourth axis


def nifti_subtraction(files: Sequence[Path], post: int, series: str | None) -> Subtraction:
    """Post-contrast phase `post` minus the pre-contrast phase, among the `files` whose names match `series`."""
    files = [file for file in files if not series or re.search(series, file.name, re.IGNORECASE)]
    files = [file for file in files if not names.is_other_kind(file.name) and not is_segmentation(file.name)]
    volumes = {file.name: open_nifti(file) for file in files}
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
    steps, corner = placement(first)
    if first.ndim < 3 or first.shape[:3] != second.shape[:3] or not np.allclose(first.affine, second.affine, atol=0.01):
        raise UnusableExamError("the phases do not have the same slices")
    slice_axis = _slice_axis(first.shape[:3], steps)
    axes = [slice_axis, *(axis for axis in (2, 1, 0) if axis != slice_axis)]
    values = (voxels(*post) - voxels(*pre)).transpose(axes)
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
