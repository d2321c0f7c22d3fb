"""Look at a sample of a study's volumes, to settle the grid and the window that all of them get."""

import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from joblib import Parallel, delayed

from fusionlens.inputs.scans.grid import own_plane, upright
from fusionlens.inputs.scans.planes import DIRECTIONS, Plane
from fusionlens.inputs.scans.refusals import UnusableExamError
from fusionlens.inputs.scans.shades import is_ct
from fusionlens.inputs.scans.volumes import Volume
from fusionlens.storage.atomic import write_text
from fusionlens.storage.fingerprints import code_version, fingerprint, installed_decoders, listing

_SAMPLE = 60
_AT_ONCE = 4  # volumes in memory
_COVERED = 0.9  # the share of the sample that fits on the grid
_ROUNDED_TO = 10  # mm, so that a length is no one patient's, and stays as a cohort grows


class Survey(NamedTuple):
    """What most of the volumes have in common."""

    plane: Plane
    is_ct: bool
    lengths: dict[Plane, list[float]]  # by plane: in mm through the slices, down and across


def survey_volumes(
    name: str, paths: list[str], find: Callable[[Path], Volume], choice: Any, work: Path | None
) -> Survey | None:
    """What the volumes of input `name` have in common; None if none of the sample can be read.

    Args:
        find: gives the volume at a path, by the settings in `choice`.
        work: a folder that keeps the answer, so that no file is read again until one of the sample changes.
    """
    # By name, so that the sample hardly changes when a cohort grows or moves.
    sample = sorted(map(Path, paths), key=lambda path: (crc32(path.name.encode(errors="replace")), path))[:_SAMPLE]
    if work is None:
        return _survey(sample, find)
    key = fingerprint(listing(sample), choice, installed_decoders(), code_version("inputs/scans"))
    kept = work / f"volumes-{fingerprint(name)}.json"
    with suppress(OSError, ValueError, KeyError):
        return Survey(*json.loads(kept.read_bytes())[key])
    survey = _survey(sample, find)
    if survey is not None:
        write_text(kept, json.dumps({key: survey}))
    return survey


def _survey(sample: list[Path], find: Callable[[Path], Volume]) -> Survey | None:
    looks = [
        look for look in Parallel(_AT_ONCE, prefer="threads")(delayed(_look)(path, find) for path in sample) if look
    ]
    if not looks:
        return None
    lengths = {}
    for plane in DIRECTIONS:
        covering = np.quantile([look.lengths[plane] for look in looks], _COVERED, axis=0)
        lengths[plane] = (np.ceil((covering / _ROUNDED_TO).round(2)).clip(1) * _ROUNDED_TO).tolist()
    planes = Counter(look.plane for look in looks)
    return Survey(max(DIRECTIONS, key=planes.__getitem__), 2 * sum(look.is_ct for look in looks) > len(looks), lengths)


def _look(path: Path, find: Callable[[Path], Volume]) -> Survey | None:
    """The survey of one volume. Decoding will report one that cannot be read."""
    with suppress(UnusableExamError):
        volume = upright(find(path), "axial")
        turned = {plane: upright(volume, plane) for plane in DIRECTIONS}
        lengths = {plane: (one.spacing * one.shape).tolist() for plane, one in turned.items()}
        says_which = volume.modality not in ("", "OT")
        return Survey(own_plane(volume), volume.modality == "CT" if says_which else is_ct(volume.read(), ""), lengths)
    return None
