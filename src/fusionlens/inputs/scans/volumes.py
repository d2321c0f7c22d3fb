"""Find the one volume that a file or folder holds, or say why there is none."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from fusionlens.inputs.imaging import signatures
from fusionlens.inputs.paths import files_below
from fusionlens.inputs.scans.names import is_localiser, is_segmentation
from fusionlens.inputs.scans.nifti import nifti_files, open_nifti, placement, voxels
from fusionlens.inputs.scans.refusals import UnusableExamError, check_size, reading_exam
from fusionlens.inputs.scans.slices import Slice, read_slices, slice_values
from fusionlens.inputs.scans.stacks import Stack, stacks_of

MAX_FILES = 50_000  # in the folder of one volume
_MODALITIES = ("CT", "MR", "PT", "OT")  # converters write the last
_FEWEST_SLICES = 3
_EVEN = 0.02  # the share of their spacing by which slices may lie off an even one
_HOLE = 1.5  # times the gaps around it
_GAPS_AROUND = 7
_FLAT = 0.1  # the least volume between three directions of length 1, which is 1 if they are at right angles


@dataclass(frozen=True)
class Volume:
    """Evenly spaced voxels, which are read only when they are asked for.

    Attributes:
        steps: (3, 3), the move in the patient along each of the three axes.
        read: gives the rescaled values as float32 of `shape`.
        modality: as DICOM names it; empty for NIfTI.
        inverted: whether the lowest value is white.
    """

    shape: tuple[int, ...]
    steps: np.ndarray
    read: Callable[[], np.ndarray]
    modality: str = ""
    inverted: bool = False

    @property
    def spacing(self) -> np.ndarray:
        """The length of each of `steps`."""
        return np.linalg.norm(self.steps, axis=1)


def find_volume(path: Path, series: str | None = None, phase: int | None = None) -> Volume:
    """The volume in a NIfTI file, a multi-frame DICOM file, or a folder that holds such a file or a DICOM series.

    Args:
        series: a regular expression for the series' description, or the name of a NIfTI file in a folder.
        phase: which of several phases, from 1 for the earliest.

    Raises:
        UnusableExamError: with the cause, if there is not exactly one whole volume.
    """
    with reading_exam("volume"):
        is_folder = path.is_dir()
        files = list(files_below(path)) if is_folder else [path]
        path.stat()
    if len(files) > MAX_FILES:
        raise UnusableExamError(f"the folder has more than {MAX_FILES:,} files, which is the limit")
    if candidates := nifti_files(files):
        volume = _from_nifti(_chosen_file(candidates, series) if is_folder else path, phase)
    elif slices := read_slices(files, _MODALITIES):
        volume = _from_dicom(_phase_of(_chosen_stack(stacks_of(slices), series), phase))
    elif is_folder:
        raise UnusableExamError("the folder holds no NIfTI file, and no DICOM slice of CT, MR or PET")
    else:
        raise _not_a_volume(path)
    if not abs(np.linalg.det(volume.steps)) > _FLAT * volume.spacing.prod():
        raise UnusableExamError("the files do not say where in the patient the voxels lie")
    return volume


def _not_a_volume(file: Path) -> UnusableExamError:
    with reading_exam("volume"), file.open("rb") as stream:
        content = signatures.other_content(stream.read(signatures.HEAD_BYTES)) or "something else"
    return UnusableExamError(f"the file is {content}, and no .nii or .nii.gz file, nor DICOM of CT, MR or PET")


def _chosen_file(files: list[Path], series: str | None) -> Path:
    named = [file for file in files if not series or re.search(series, file.name, re.IGNORECASE)]
    if not named:
        raise UnusableExamError("the name of no NIfTI file in the folder fits `series`")
    scans = [file for file in named if not is_segmentation(file.name) and not is_localiser(file.name)]
    if not scans:
        raise UnusableExamError("the folder's NIfTI files are named as masks or localisers; name the file itself")
    if len(scans) > 1:
        raise UnusableExamError(f"the folder holds {len(scans)} NIfTI files; choose one by its name with `series`")
    return scans[0]


def _from_nifti(file: Path, phase: int | None) -> Volume:
    image = open_nifti(file)
    if image.ndim < 3 or min(image.shape[:3]) < _FEWEST_SLICES:
        raise UnusableExamError(f"the NIfTI file has fewer than {_FEWEST_SLICES} slices")
    if np.prod(image.shape[4:]) > 1 or image.get_data_dtype().kind not in "iuf":
        raise UnusableExamError("the NIfTI file holds colours, vectors or complex numbers, and not one value a voxel")
    check_size(image.shape[:3])
    time = _phase_position(image.shape[3] if image.ndim > 3 else 1, phase, "the NIfTI file is 4-D, with")
    return Volume(image.shape[:3], placement(image)[0], partial(voxels, image, time))


def _phase_position(count: int, phase: int | None, subject: str) -> int:
    if phase is None and count > 1:
        raise UnusableExamError(f"{subject} {count} phases; choose one with `phase`")
    if phase is not None and phase > count:
        raise UnusableExamError(f"`phase` is {phase}, but the volume has only {count}")
    return (phase or 1) - 1


def _chosen_stack(stacks: list[Stack], series: str | None) -> Stack:
    """Localisers and single pictures are passed over, and so are derived series beside an original one."""
    named = [stack for stack in stacks if not series or re.search(series, stack.name, re.IGNORECASE)]
    if not named:
        raise UnusableExamError("the description of no series fits `series`")
    scans = [stack for stack in named if "LOCALIZER" not in stack.image_type and not is_localiser(stack.name)]
    if not scans:
        raise UnusableExamError("there is only a localiser")
    scans = [stack for stack in scans if stack.first.text("SamplesPerPixel") != "3"]
    scans = [stack for stack in scans if len(stack.by_position) >= _FEWEST_SLICES]
    if not scans:
        raise UnusableExamError(
            f"no series has {_FEWEST_SLICES} or more parallel grey slices; a series is named by its folder"
        )
    scans = [stack for stack in scans if "DERIVED" not in stack.image_type] or scans
    if len({stack.name for stack in scans}) > 1:
        raise UnusableExamError(f"there are {len(scans)} series; choose one by its description with `series`")
    if len(scans) > 1:
        raise UnusableExamError(
            f"there are {len(scans)} series, echoes or orientations with one description; name a folder with only one"
        )
    return scans[0]


def _phase_of(stack: Stack, phase: int | None) -> list[Slice]:
    """A slice for each position. One that was exported twice, under two ids, counts once."""
    if all(_are_one_picture(same) for same in stack.by_position):
        phases = [[same[0] for same in stack.by_position]]
    elif any(len(same) != stack.repeats for same in stack.by_position):
        raise UnusableExamError("some positions have more slices than others: slices are missing, or were taken twice")
    else:
        _phase_position(stack.repeats, phase, "the series repeats its positions, in")
        phases = stack.phases()
    return phases[_phase_position(len(phases), phase, "the series has")]


def _are_one_picture(slices: list[Slice]) -> bool:
    if len(slices) == 1:
        return True
    pictures = slice_values(slices)
    first = next(pictures)
    return all(np.array_equal(first, other) for other in pictures)


def _from_dicom(slices: list[Slice]) -> Volume:
    """The slices' own positions give the step between them, which so includes any tilt of the gantry."""
    first = slices[0]
    across, down = np.reshape(first.numbers("ImageOrientationPatient"), (2, 3))
    row_spacing, column_spacing = first.numbers("PixelSpacing")
    if not np.allclose([one.numbers("PixelSpacing") for one in slices], (row_spacing, column_spacing), rtol=0.01):
        raise UnusableExamError("the slices of the series have pixels of different sizes")
    corners = np.array([one.numbers("ImagePositionPatient") for one in slices])
    places = _even_places(corners @ np.cross(across, down))
    shape = (len(places), int(first.text("Rows")), int(first.text("Columns")))
    check_size(shape)
    steps = np.array([(corners[-1] - corners[0]) / (len(places) - 1), down * row_spacing, across * column_spacing])
    inverted = first.text("PhotometricInterpretation") == "MONOCHROME1"
    return Volume(shape, steps, partial(_stacked, slices, places, shape), first.text("Modality"), inverted)


def _even_places(depths: np.ndarray) -> np.ndarray:
    """Where evenly spaced slices lie, counted in the slices at `depths`. A head CT often has two spacings."""
    gaps = np.diff(depths)
    usual = ndimage.median_filter(gaps, _GAPS_AROUND, mode="mirror") if len(gaps) >= _GAPS_AROUND else gaps.min()
    if (gaps > _HOLE * usual).any():
        raise UnusableExamError("some slices of the series are missing")
    numbers = np.arange(len(depths), dtype=float)
    if np.abs(depths - np.linspace(depths[0], depths[-1], len(depths))).max() <= _EVEN * gaps.mean():
        return numbers
    count = round(np.ptp(depths) / np.min(usual)) + 1
    return np.interp(np.linspace(depths[0], depths[-1], count), depths, numbers)


def _stacked(slices: list[Slice], places: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The values at `places`, each mixed from the slices on its two sides."""
    values = np.zeros(shape, np.float32)
    for number, plane in enumerate(slice_values(slices)):
        weights = (1 - np.abs(places - number)).astype(np.float32)
        for place in np.flatnonzero(weights > 0):
            values[place] += weights[place] * plane
    return values
