"""One scan, as scanners and converters export it."""

from itertools import permutations, product

import nibabel
import numpy as np
import pydicom
from pydicom.uid import CTImageStorage

from fusionlens.simulation.stand_ins.mri_files import save, series

ORDERS = list(product(permutations(range(3)), product((1, -1), repeat=3)))  # all 48


def in_every_order(image):
    """The NIfTI image with its axes in each order and direction, by nibabel's own code."""
    return (image.as_reoriented(np.column_stack(order)) for order in ORDERS)


def nifti_of(values, grid):
    """`values` (slices, rows, columns) on the `grid`, as a NIfTI image."""
    affine = np.eye(4)
    affine[:3] = np.column_stack([*grid.steps, grid.corners[0]]) * [[-1], [-1], [1]]
    return nibabel.Nifti1Image(values.astype(np.float32), affine)


def ct_slices(hounsfield, grid, name="chest", **tags):
    tags = {"Modality": "CT", "SOPClassUID": CTImageStorage, "RescaleIntercept": -1024, "RescaleSlope": 0.5} | tags
    return list(series(2 * (hounsfield[None] + 1024), grid, "exam", name, **tags))


def saved(datasets, folder):
    save(datasets, folder)
    return folder


def body(grid, spot=(20, -10, 15), value=400):
    """In Hounsfield units: a ball of water in air, with a bright spot at a place in the patient."""
    points = grid.points() - grid.centre
    values = np.where(np.linalg.norm(points, axis=-1) < 45, 0.0, -1000)
    return np.where(np.linalg.norm(points - spot, axis=-1) < 10, value, values)


def ispy_as_nifti(exam):
    """The second phase of the real exam in this folder, converted with pydicom alone."""
    slices = map(pydicom.dcmread, exam.glob("**/*Dynamic*/*"))
    slices = sorted(slices, key=lambda one: one.InstanceNumber)[60:120]
    corners = np.array([one.ImagePositionPatient for one in slices], float)
    across, down = np.reshape(slices[0].ImageOrientationPatient, (2, 3)) * float(slices[0].PixelSpacing[0])
    affine = np.eye(4)
    affine[:3] = np.column_stack([(corners[-1] - corners[0]) / 59, down, across, corners[0]]) * [[-1], [-1], [1]]
    return nibabel.Nifti1Image(np.stack([one.pixel_array for one in slices]), affine)
