"""The three planes in which a volume can be sliced."""

from typing import Literal

import numpy as np

Plane = Literal["axial", "sagittal", "coronal"]

# The directions in the patient from slice to slice, from row to row and from column to column: as radiologists look.
DIRECTIONS: dict[Plane, np.ndarray] = {
    "axial": np.array([[0, 0, 1], [0, 1, 0], [1, 0, 0]]),
    "sagittal": np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]),
    "coronal": np.array([[0, 1, 0], [0, 0, -1], [1, 0, 0]]),
}
