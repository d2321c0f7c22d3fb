"""Resample a volume onto a grid that is upright in the patient, however its file was ordered."""

from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
from scipy import ndimage

from fusionlens.inputs.scans.planes import DIRECTIONS, Plane
from fusionlens.inputs.scans.volumes import Volume

_THICK = 1.5  # times the next spacing
_SLACK = 2  # times the grid's length, which a volume keeps until it is turned


@dataclass(frozen=True)
class Grid:
    """Voxels along the patient's axes, around the middle of whichever volume is put on them."""

    plane: Plane
    shape: tuple[int, int, int]  # slices, rows, columns
    spacing: tuple[float, float, float]  # in mm


def upright(volume: Volume, plane: Plane) -> Volume:
    """The volume with its axes swapped and reversed to run most nearly as the `plane`'s do. No value changes."""
    steps = volume.steps.astype(np.float32).astype(float)  # all that NIfTI keeps of them
    cosines = steps @ DIRECTIONS[plane].T / volume.spacing[:, None]
    axes = list(max(permutations(range(3)), key=lambda order: np.abs(cosines[order, range(3)]).sum()))
    signs = np.where(cosines[axes, range(3)] < 0, -1, 1)
    reversed_axes = tuple(np.flatnonzero(signs < 0).tolist())
    return replace(
        volume,
        shape=tuple(volume.shape[axis] for axis in axes),
        steps=steps[axes] * signs[:, None],
        read=lambda: np.flip(volume.read().transpose(axes), reversed_axes),
    )


def own_plane(volume: Volume) -> Plane:
    """The plane of the volume's slices if they are thick, as it is blurred in any other; else axial."""
    for plane in DIRECTIONS:
        between, *within = upright(volume, plane).spacing
        if between > _THICK * max(within):
            return plane
    return "axial"


def resampled(values: np.ndarray, steps: np.ndarray, grid: Grid) -> np.ndarray:
    """The `values` of an `upright` volume with these `steps` on the grid, as float32; 0 where it does not reach.

    Each axis is first averaged to the grid's spacing, so that a thick slice holds all the thin ones within it. What is
    left of an oblique or tilted volume is then turned, with linear interpolation.
    """
    spacing = np.linalg.norm(steps, axis=1)
    for axis in range(3):
        weights = _overlaps(values.shape[0], spacing[axis], grid.shape[axis], grid.spacing[axis])
        values = np.tensordot(values, weights, (0, 1))  # which moves the first axis to the end
    wanted = np.array(grid.spacing)[:, None]
    to_source = (DIRECTIONS[grid.plane] * wanted @ np.linalg.inv(steps / spacing[:, None] * wanted)).T
    offset = (np.array(values.shape) - 1) / 2 - to_source @ (np.array(grid.shape) - 1) / 2
    return ndimage.affine_transform(values, to_source, offset, grid.shape, order=1, mode="grid-constant")


def _overlaps(count: int, spacing: float, grid_count: int, grid_spacing: float) -> np.ndarray:
    """The weight of each of `count` voxels in each of the grid's that they reach: (new voxels, `count`).

    A new voxel averages what lies within it. One that is thinner than the old ones interpolates between two.
    """
    new_count = min(int(np.ceil(count * spacing / grid_spacing)), _SLACK * grid_count)
    new_count += (new_count - grid_count) % 2  # so that their centres fall on the grid's
    old = (np.arange(count) - (count - 1) / 2) * spacing
    new = (np.arange(new_count)[:, None] - (new_count - 1) / 2) * grid_spacing
    width = max(spacing, grid_spacing)
    shared = np.minimum(new + width / 2, old + spacing / 2) - np.maximum(new - width / 2, old - spacing / 2)
    return (shared.clip(0) / width).astype(np.float32)
