"""What DICOM and NIfTI exams are both reduced to: the enhancement of each voxel, placed in the patient."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Subtraction:
    """Post-contrast minus pre-contrast. Positions are in mm; x grows to the patient's left, y backward, z headward."""

    values: np.ndarray  # (slices, rows, columns), float32
    corners: np.ndarray  # (slices, 3): the first voxel of each slice
    down: np.ndarray  # from one row to the next
    across: np.ndarray  # from one column to the next
    laterality: str | None = None  # the side that the files name, if any
