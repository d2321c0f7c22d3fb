"""Remove old versions from the catalog."""

import csv
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from uuid import uuid4

from fusionlens.storage.atomic import PARTIAL
from fusionlens.storage.records import folder_checksum
from fusionlens.storage.versions import LATEST, RUN_POINTER, Versions, lineage


def obsolete(
    data: Path, *, keep: int, protected: Collection[Path], spared: Collection[Path] = (), keep_scores: bool = True
) -> list[Path]:
    """What may go while no run is alive: old versions, and what killed runs left.

    Args:
        data: the data folder.
        keep: how many of its newest versions each step keeps, besides its `latest`, with all that they were made from.
        protected: versions that stay with all that they were made from.
        spared: versions that stay, but not what they were made from.
        keep_scores: whether all scores that were handed out are spared. Scores that stay keep their audited model.
    """
    steps = [Versions(path) for path in sorted(data.glob("0[2-8]_*/*/*")) if path.is_dir()]  # 01_raw is the user's
    kept = list(protected)
    for step in steps:
        newest_first = step.stored()[::-1]
        kept += newest_first[:keep]
        if latest := step.pointed(LATEST):
            kept.append(latest)

    needed = {folder.name for folder in (*kept, *spared)}
    for folder in kept:
        if folder.exists():
            needed.update(lineage(folder).values())
    scores = [folder for path in data.glob("07_model_output/*/score") for folder in Versions(path).stored()]
    kept_scores = [folder for folder in scores if keep_scores or folder.name in needed]
    needed.update(folder.name for folder in (*kept_scores, *_models_behind(data, kept_scores)))

    old_versions = [folder for step in steps for folder in step.stored() if folder.name not in needed]
    debris = [path for step in steps for path in _debris(step)]
    return [*old_versions, *debris, *data.glob(f"mlflow/{PARTIAL}*")]


def size(paths: list[Path]) -> int:
    """The bytes in these files and folders."""
    total = 0
    for path in paths:
        files = path.rglob("*") if path.is_dir() else [path]
        total += sum(file.stat().st_size for file in files if file.is_file())
    return total


def remove(paths: list[Path]) -> None:
    for path in paths:
        if not path.is_dir():
            path.unlink()
        elif path.name.startswith(PARTIAL):
            shutil.rmtree(path)
        else:
            # Renamed first, so that a kill cannot leave half a version that passes for a whole one.
            shutil.rmtree(path.rename(path.with_name(f"{PARTIAL}{uuid4().hex[:8]}")))


def _models_behind(data: Path, scores: list[Path]) -> list[Path]:
    """The audited models that these versions of `score` name in their `model` column, as `<study>-<checksum>`."""
    checksums = set()
    for table in (folder / "scores.csv" for folder in scores):
        if table.is_file():
            with table.open(encoding="utf-8-sig", errors="replace", newline="") as stream:
                first_row = next(csv.DictReader(stream), {})
            checksums.add((first_row.get("model") or "").rpartition("-")[2])
    checksums.discard("")
    return [model.parent for model in data.glob("06_models/*/*/*/model") if folder_checksum(model) in checksums]


def _debris(step: Versions) -> Iterator[Path]:
    """The newest scratch folder stays: an interrupted training resumes from there."""
    for pattern in (f"{PARTIAL}*", f"{RUN_POINTER}*", ".lock-*"):
        yield from step.path.glob(pattern)
    scratch_folders = sorted(step.path.glob(step.scratch("*").name), key=lambda folder: folder.stat().st_mtime_ns)
    yield from scratch_folders[:-1]
