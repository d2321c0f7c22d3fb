"""Write MR volumes as scanners do: a DICOM file a slice, one multi-frame file, or NIfTI."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import EnhancedMRImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid

# The directions of an image's rows and columns in the patient
AXIAL = (1, 0, 0, 0, 1, 0)
SAGITTAL = (0, 1, 0, 0, 0, -1)
_DYNAMIC = {"ImageType": ["ORIGINAL", "PRIMARY", "OTHER"], "RepetitionTime": 5.4, "EchoTime": 2.4, "FlipAngle": 10}


@dataclass(frozen=True)
class Grid:
    """Where a volume's voxels lie in the patient, in mm."""

    shape: tuple[int, int, int]  # slices, rows, columns
    spacing: tuple[float, float, float]
    orientation: Sequence[float] = AXIAL
    centre: tuple[float, float, float] = (0, 0, 0)

    @property
    def steps(self) -> np.ndarray:
        """The move from one slice, row and column to the next: (3, 3)."""
        across, down = np.reshape(self.orientation, (2, 3))
        return np.array([np.cross(across, down), down, across]) * np.array(self.spacing)[:, None]

    @property
    def corners(self) -> np.ndarray:
        """The position of each slice's first voxel: (slices, 3)."""
        first = self.centre - (np.array(self.shape) - 1) / 2 @ self.steps
        return first + np.arange(self.shape[0])[:, None] * self.steps[0]

    def points(self) -> np.ndarray:
        """Every voxel's position: (slices, rows, columns, 3)."""
        return self.corners[0] + np.moveaxis(np.indices(self.shape), 0, -1) @ self.steps


def series(phases: np.ndarray, grid: Grid, exam: str, name: str, **tags: Any) -> Iterator[Dataset]:
    """A data set for each slice of each phase, numbered in that order. A tag that is a function takes the phase."""
    for number, (phase, slice_number) in enumerate(np.ndindex(phases.shape[:2]), 1):
        dataset = _image(phases[phase, slice_number], MRImageStorage, exam, name, number)
        dataset.ImagePositionPatient = _decimals(grid.corners[slice_number])
        dataset.ImageOrientationPatient = _decimals(grid.orientation)
        dataset.PixelSpacing = _decimals(grid.spacing[1:])
        for keyword, value in (_DYNAMIC | tags).items():
            setattr(dataset, keyword, value(phase) if callable(value) else value)
        yield dataset


def multi_frame(phases: np.ndarray, grid: Grid, exam: str, name: str, rng: np.random.Generator) -> Dataset:
    """One enhanced MR file with every phase, its frames in no order."""
    frames = rng.permutation(list(np.ndindex(phases.shape[:2])))
    dataset = _image(phases[frames[:, 0], frames[:, 1]], EnhancedMRImageStorage, exam, name, 1)
    dataset.NumberOfFrames = len(frames)
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "DYNAMIC", "NONE"]
    dataset.SharedFunctionalGroupsSequence = _sequence(
        PlaneOrientationSequence=_sequence(ImageOrientationPatient=_decimals(grid.orientation)),
        PixelMeasuresSequence=_sequence(PixelSpacing=_decimals(grid.spacing[1:])),
    )
    dataset.PerFrameFunctionalGroupsSequence = [
        _dataset(
            PlanePositionSequence=_sequence(ImagePositionPatient=_decimals(grid.corners[slice_number])),
            FrameContentSequence=_sequence(TemporalPositionIndex=int(phase) + 1),
        )
        for phase, slice_number in frames
    ]
    return dataset


def save(datasets: Iterator[Dataset] | Sequence[Dataset], folder: Path) -> None:
    """Save each data set in `folder`. File names follow no order, as in most exports."""
    folder.mkdir(parents=True, exist_ok=True)
    for dataset in datasets:
        dataset.save_as(folder / f"{dataset.SOPInstanceUID[-12:]}.dcm", enforce_file_format=True)


def save_nifti(phases: np.ndarray, grid: Grid, path: Path, *, reordered: bool = False) -> None:
    """Save `phases` as a 4-D file, or a single volume as a 3-D one.

    If `reordered`, its axes run to the right, the front and the head, as converters leave a 3-D acquisition.
    """
    import nibabel

    dicom_to_nifti = np.array([-1, -1, 1])  # their x and y axes point in opposite directions
    affine = np.eye(4)
    affine[:3] = np.column_stack([*grid.steps[::-1], grid.corners[0]]) * dicom_to_nifti[:, None]
    path.parent.mkdir(parents=True, exist_ok=True)
    volume = nibabel.Nifti1Image(phases.T, affine)
    nibabel.save(nibabel.as_closest_canonical(volume) if reordered else volume, path)


def _image(pixels: np.ndarray, kind: str, exam: str, name: str, number: int) -> Dataset:
    dataset = _dataset(
        SOPClassUID=kind,
        SOPInstanceUID=generate_uid(entropy_srcs=[exam, name, str(number)]),
        SeriesInstanceUID=generate_uid(entropy_srcs=[exam, name]),
        StudyInstanceUID=generate_uid(entropy_srcs=[exam]),
        PatientID=exam,
        PatientName="Simulated",
        Modality="MR",
        SeriesDescription=name,
        InstanceNumber=number,
        Rows=pixels.shape[-2],
        Columns=pixels.shape[-1],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=0,
        PixelData=pixels.astype("<u2").tobytes(),
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return dataset


def _dataset(**tags: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in tags.items():
        setattr(dataset, keyword, value)
    return dataset


def _sequence(**tags: Any) -> list[Dataset]:
    """A DICOM sequence of one item."""
    return [_dataset(**tags)]


def _decimals(numbers: Any) -> list[str]:
    return [f"{number:.5f}" for number in numbers]
