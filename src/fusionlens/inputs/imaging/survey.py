"""Look at a sample of a study's image files before any is decoded for good."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from zlib import crc32

from joblib import Parallel, delayed

from fusionlens.errors import InputError
from fusionlens.inputs.imaging.decoded import UnreadableImageError
from fusionlens.inputs.imaging.decoding import decode
from fusionlens.inputs.imaging.depth import Depth
from fusionlens.inputs.imaging.grey_scale import GreyScale
from fusionlens.inputs.imaging.windows import WindowSetting, chosen_window
from fusionlens.storage.atomic import write_text
from fusionlens.storage.fingerprints import code_version, fingerprint, installed_decoders, listing

_FIRST_LOOK = 24  # files; if all of them state their depth, no more are read
_SAMPLE = 200


def survey_depth(name: str, files: list[str], window: WindowSetting, work: Path | None = None) -> Depth:
    """What the `files` of input `name` show of the depth of those that do not state theirs.

    The answer is kept in the folder `work`, so that no file is read again until one of the sample changes.

    Raises:
        InputError: if `window` is one that none of the sample can take.
    """
    # By the files' names, so that the sample hardly changes when a cohort grows or moves.
    sample = sorted(files, key=lambda file: crc32(file.rpartition("/")[2].encode(errors="replace")))[:_SAMPLE]
    if work is None or not sample:
        return _depth_of(name, sample, window)
    key = fingerprint(listing(map(Path, sample)), window, installed_decoders(), code_version("inputs/imaging"))
    kept = work / f"depth-{fingerprint(name)}.json"
    with suppress(OSError, ValueError, KeyError):
        return Depth(**json.loads(kept.read_bytes())[key])
    depth = _depth_of(name, sample, window)
    write_text(kept, json.dumps({key: asdict(depth)}))
    return depth


def _depth_of(name: str, sample: list[str], window: WindowSetting) -> Depth:
    scale = GreyScale(window)
    with Parallel(n_jobs=-1, prefer="threads") as parallel:

        def look_at(some: list[str]) -> list[tuple[float | None, bool]]:
            return [look for look in parallel(delayed(_look)(Path(file), scale) for file in some) if look]

        looks = look_at(sample[:_FIRST_LOOK])
        if any(peak is not None for peak, _ in looks) or _window_is_idle(window, looks):
            looks += look_at(sample[_FIRST_LOOK:])
    if _window_is_idle(window, looks):
        raise InputError(
            f"`inputs.{name}.window` cannot be obeyed: the files are in colour, or were already windowed to 8 bits or "
            "to 0..1. Remove it, or give the original files."
        )
    return Depth.of_cohort([peak for peak, _ in looks if peak is not None])


def _look(file: Path, scale: GreyScale) -> tuple[float | None, bool] | None:
    """The file's `open_peak`, and whether it takes the one window. Decoding will report a file that cannot be read."""
    with suppress(UnreadableImageError):
        picture = decode(file, window=scale.window, at_least=1)
        return scale.open_peak(picture), scale.window_for(picture) is not None
    return None


def _window_is_idle(window: WindowSetting, looks: list[tuple[float | None, bool]]) -> bool:
    return bool(chosen_window(window) and looks) and not any(is_windowed for _, is_windowed in looks)
