"""Remove old versions from the catalog."""

import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from uuid import uuid4

from fusionlens.storage.atomic import PARTIAL
from fusionlens.storage.versions import LATEST, RUN_POINTER, Versions, lineage


def obsolete(data: Path, *, keep: int, protected: Collection[Path], spared: Collection[Path] = ()) -> list[Path]:
    """What may go while no run is alive: old versions, and what killed runs left.

    Each step keeps its `keep` newest versions, its `latest`, the `protected` ones, and all that those were made from.
    The `spared` ones stay too, but not what they were made from.
    """
    steps = [Versions(path) for path in sorted(data.glob("0[2-8]_*/*/*")) if path.is_dir()]  # 01_raw is the user's
    kept = list(protected)
    for step in steps:
        kept += filter(None, [*step.stored()[::-1][:keep], step.pointed(LATEST)])
    needed = {folder.name for folder in (*kept, *spared)}
    needed |= {version for folder in kept if folder.exists() for version in lineage(folder).values()}
    return [
        *(folder for step in steps for folder in step.stored() if folder.name not in needed),
        *(path for step in steps for path in _debris(step)),
        *data.glob(f"mlflow/{PARTIAL}*"),
    ]


def size(paths: list[Path]) -> int:
    files = (file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]))
    return sum(file.stat().st_size for file in files if file.is_file())


def remove(paths: list[Path]) -> None:
    for path in paths:
        if path.is_dir():
            # Renamed first, so that a kill cannot leave half a version that passes for a whole one.
            whole = not path.name.startswith(PARTIAL)
            shutil.rmtree(path.rename(path.with_name(f"{PARTIAL}{uuid4().hex[:8]}")) if whole else path)
        else:
            path.unlink()


def _debris(step: Versions) -> Iterator[Path]:
    """The newest scratch folder stays: an interrupted training resumes from there."""
    for pattern in (f"{PARTIAL}*", f"{RUN_POINTER}*", ".lock-*"):
        yield from step.path.glob(pattern)
    yield from sorted(step.path.glob(step.scratch("*").name), key=lambda folder: folder.stat().st_mtime_ns)[:-1]
