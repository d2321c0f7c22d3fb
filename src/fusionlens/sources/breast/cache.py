"""Keep each exam's MIPs as it is finished, so that an interrupted run resumes and a grown cohort redoes nothing."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed

from fusionlens.inputs.imaging.decoded import UnreadableImageError
from fusionlens.inputs.imaging.decoding import DICOM_SUFFIXES, IMAGE_SUFFIXES, decode
from fusionlens.inputs.imaging.grey_scale import GreyScale
from fusionlens.inputs.scans.refusals import UnusableExamError
from fusionlens.inputs.scans.slices import read_slices
from fusionlens.progress import progress
from fusionlens.sources.breast.exam import breast_mips, exam_files
from fusionlens.sources.breast.projection import model_input
from fusionlens.storage.atomic import atomic_write, write_text
from fusionlens.storage.fingerprints import code_version, fingerprint, listing

READY_MADE = "ready-made"  # in place of a side


class Stored(NamedTuple):
    """A MIP's file, its highest value before clipping, and the plane that it was projected in, if that is known."""

    path: str
    max_intensity: float
    plane: str | None


Outcome = dict[str, Stored] | str  # by side, or why the exam is set aside


def stored_mips(exams: Sequence[str], folder: Path, options: dict[str, Any]) -> dict[str, Outcome]:
    """The MIPs of each exam, as .npy files below `folder`. `options` are those of `breast_mips`.

    Only finished MIPs are kept. An exam that was set aside is tried again, since the cause may have been mended.
    """
    recipe = (options, code_version("sources", "inputs/imaging", "inputs/scans"))
    places = {exam: folder.absolute() / fingerprint(exam, listing(exam_files(Path(exam))), recipe) for exam in exams}
    outcomes = {exam: _load(place) for exam, place in places.items() if _finished(place)}
    waiting = [exam for exam in exams if exam not in outcomes]
    # Starting the workers takes about as long as reading a thousand files.
    worth_workers = len(waiting) > 50 or sum(len(exam_files(Path(exam))) for exam in waiting) >= 1000
    tasks = (delayed(_make)(Path(exam), places[exam], options) for exam in waiting)
    made = Parallel(-1 if worth_workers else 1, return_as="generator")(tasks)
    return outcomes | dict(zip(waiting, progress(made, "Making MIPs", len(waiting)), strict=True))


def _make(exam: Path, place: Path, options: dict[str, Any]) -> Outcome:
    mips: dict[str, tuple[np.ndarray, float, str | None]]
    try:
        if _is_picture(exam):
            projection = _ready_made(exam)
            mips = {READY_MADE: (model_input(projection, options["size"]), float(projection.max()), None)}
        else:
            mips = {mip.side: (mip.image, mip.max_intensity, mip.plane) for mip in breast_mips(exam, **options)}
    except (UnusableExamError, UnreadableImageError) as error:
        return str(error)
    for side, (image, *_) in mips.items():
        with atomic_write(place / f"{side}.npy") as partial:
            np.save(partial, image)
    write_text(place / "mips.json", json.dumps({side: facts for side, (_, *facts) in mips.items()}))
    return _load(place)


def _ready_made(file: Path) -> np.ndarray:
    """A picture in its file's own values, which no window has clipped, with enhancement bright."""
    picture = decode(file, window="range", grey=True)
    values = picture.values.astype(np.float32)
    if picture.inverted:
        values = GreyScale("range").limits(picture)[1] - values
    values = values if values.ndim == 2 else values.mean(axis=2)
    if picture.opacity is None or not picture.opacity.any():
        return values
    return np.where(picture.opacity > 0, values, values[picture.opacity > 0].min())


def _is_picture(exam: Path) -> bool:
    if not exam.is_file() or exam.suffix.lower() not in IMAGE_SUFFIXES:
        return False
    return exam.suffix.lower() not in DICOM_SUFFIXES or len(read_slices([exam])) < 2


def _finished(place: Path) -> bool:
    return (place / "mips.json").is_file() and all(Path(mip.path).is_file() for mip in _load(place).values())


def _load(place: Path) -> dict[str, Stored]:
    mips = json.loads((place / "mips.json").read_bytes())
    return {side: Stored(str(place / f"{side}.npy"), *facts) for side, facts in mips.items()}
