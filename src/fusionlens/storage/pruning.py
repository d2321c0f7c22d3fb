"""Remove old versions from the catalog."""

import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from fusionlens.storage.atomic import PARTIAL
from fusionlens.storage.versions import LATEST, RUN_POINTER, Versions, lineage


def obsolete(data: Path, *, keep: int, protected: Collection[str]) -> list[Path]:
    """What may go while no run is alive: old versions, and what killed runs left.

    Each step keeps its `keep` newest versions, its `latest`, the `protected` ones, and all that those were made from.
    """
    steps = [Versions(path) for path in sorted(data.glob("[0-9][0-9]_*/*/*")) if path.is_dir()]
    stored = [folder for step in steps for folder in step.stored()]
    kept = [folder for folder in stored if folder.name in protected]
    for step in steps:
        kept += filter(None, [*step.stored()[::-1][:keep], step.pointed(LATEST)])
    needed = {version for folder in kept if folder.exists() for version in lineage(folder).values()}
    return [
        *(folder for folder in stored if folder.name not in needed),
        *(path for step in steps for path in _debris(step)),
    ]


def remove(paths: list[Path]) -> None:
    for path in paths:
        if path.is_dir():
            # Renamed first, so that a kill cannot leave half a version that passes for a whole one.
            shutil.rmtree(path.rename(path.with_name(f"{PARTIAL}pruned-{path.name}")))
        else:
            path.unlink()


def _debris(step: Versions) -> Iterator[Path]:
    """Scratch folders stay: an interrupted training resumes from there."""
    for pattern in (f"{PARTIAL}*", f"{RUN_POINTER}*", ".lock-*"):
        yield from step.path.glob(pattern)
