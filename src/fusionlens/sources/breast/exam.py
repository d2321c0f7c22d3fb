"""From one exam's files to a MIP of each breast."""

from pathlib import Path

import numpy as np

from fusionlens.errors import InputError
from fusionlens.inputs.paths import files_below
from fusionlens.inputs.scans.nifti import nifti_files
from fusionlens.inputs.scans.refusals import UnusableExamError
from fusionlens.sources.breast import nifti
from fusionlens.sources.breast.phases import dicom_subtractions
from fusionlens.sources.breast.projection import BreastMip, project
from fusionlens.sources.breast.subtraction import Subtraction


def breast_mips(
    exam: Path | str, *, size: int = 224, post: int = 1, series: str | None = None, front: float = 1
) -> list[BreastMip]:
    """The subtraction MIP of each breast in a dynamic contrast-enhanced MRI exam, the left one first.

    Args:
        exam: A folder with the exam's DICOM or NIfTI files at any depth, or one 4-D NIfTI or multi-frame DICOM file.
        size: The side of each `image`, in pixels.
        post: Which post-contrast phase the pre-contrast one is subtracted from.
        series: A regular expression; only series, or NIfTI files, with a name that it matches are considered.
        front: The share of the field to keep, from the front. Less than 1 leaves out the heart, which enhances too.

    Returns:
        A `BreastMip` for each breast that the exam shows: one or two.

    Raises:
        ValueError: With the reason, if an option is out of range, the phases or the side are ambiguous, or a file is
            missing, damaged or may not be read.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> from fusionlens.simulation.stand_ins import write_stand_in
        >>> with TemporaryDirectory() as scratch:
        ...     folder = write_stand_in("breast", scratch, patients=1)
        ...     mips = breast_mips(folder / "exams/00001", size=64)
        >>> [(mip.side, mip.image.shape) for mip in mips]
        [('left', (64, 64)), ('right', (64, 64))]
    """
    exam = Path(exam)
    if size < 1 or post < 1 or not 0 < front <= 1:
        raise InputError("`size` and `post` must be at least 1, and `front` above 0 and at most 1.")
    if not exam.exists():
        raise UnusableExamError("the exam's folder or file does not exist")
    files = exam_files(exam)
    if volumes := nifti_files(files):
        subtractions = [nifti.nifti_subtraction(volumes, post, series)]
    else:
        subtractions = dicom_subtractions(files, post, series)
    mips = [mip for subtraction in subtractions for mip in project(_enhancing(subtraction), size, front)]
    if len({mip.side for mip in mips}) < len(mips):
        raise UnusableExamError("the phases are ambiguous: there is more than one dynamic series; set `series`")
    return sorted(mips, key=lambda mip: mip.side)


def exam_files(exam: Path) -> list[Path]:
    """The files of an exam that is a folder or one file."""
    return list(files_below(exam)) if exam.is_dir() else [exam]


def _enhancing(subtraction: Subtraction) -> Subtraction:
    """Noise and motion brighten as much as they darken, and contrast only brightens: a check on what the tags said."""
    brighter = subtraction.values.max(axis=0)
    darker = subtraction.values.min(axis=0)
    if not (np.isfinite(brighter).all() and np.isfinite(darker).all()):
        raise UnusableExamError("the images hold values that are not finite")
    gain = np.square(np.maximum(brighter, 0), dtype=float).sum()
    loss = np.square(np.minimum(darker, 0), dtype=float).sum()
    if loss > 2 * gain:
        raise UnusableExamError("the phases are ambiguous: the later one is the darker")
    if gain == 0:
        raise UnusableExamError("the two phases are the same picture")
    return subtraction
