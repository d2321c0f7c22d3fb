"""A step's results in the catalog: stored by fingerprint, and made only when that is not stored."""

import json
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kedro.io import AbstractDataset, Version
from kedro.utils import load_obj

from fusionlens.errors import InputError
from fusionlens.storage import records
from fusionlens.storage.versions import LATEST, LINEAGE, RUN_POINTER, Versions, lineage

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pending:
    """What a step's node returns: the work, not yet done, so that the dataset can skip it."""

    version: str
    ancestors: dict[str, str]
    make: Callable[[Path, Path], Any]  # takes the work folder and the scratch folder


@dataclass(frozen=True)
class Origin:
    """Where a loaded value came from."""

    version: str
    lineage: dict[str, str]


def marked(value: Any, origin: Origin) -> Any:
    """The value knows its origin, so that nodes and notebooks get the value itself and no handle."""
    object.__setattr__(value, "_origin", origin)
    return value


def origin_of(value: Any) -> Origin | None:
    return getattr(value, "_origin", None)


class StepDataset(AbstractDataset[Pending, Any]):
    """Loads the version that was asked for, else the one of this run, else that of the last finished run.

    The run's choice is kept on disk, so it holds under any runner and beside any other run.
    """

    versioned = True

    def __init__(
        self, *, path: str, holds: str = "", version: Version | None = None, metadata: dict[str, Any] | None = None
    ) -> None:
        self.versions, self.holds, self.metadata = Versions(Path(path)), holds, metadata
        self.wanted: str | None = version.load if version else None
        self.pointer = f"{RUN_POINTER}{version.save if version else ''}"

    @property
    def label(self) -> str:
        return self.versions.path.name.replace("_", " ")

    @property
    def folder(self) -> Path | None:
        if self.wanted:
            return self.versions.path / self.wanted
        return self.versions.pointed(self.pointer) or self.versions.pointed(LATEST)

    def load(self) -> Any:
        folder = self.folder
        if folder is None or not folder.exists():
            raise InputError(f"{folder or self.versions.path} is not stored. Run the whole pipeline first.")
        value = self.read(folder)
        return marked(value, Origin(folder.name, lineage(folder)))

    def save(self, data: Pending) -> None:
        def write(folder: Path) -> None:
            log.info("Making %s", self.label)
            value = data.make(self.versions.work, self.versions.scratch(data.version))
            (folder / LINEAGE).write_text(json.dumps(data.ancestors | {self.label: data.version}))
            self.write(value, folder)

        start = time.perf_counter()
        if not self.versions.build(data.version, write):
            records.verified(self.versions.path / data.version)
            log.info("Reused %s: its data and settings are unchanged", self.label)
        elif (seconds := time.perf_counter() - start) >= 3:
            log.info("Made %s in %.0f s", self.label, seconds)
        self.versions.point(self.pointer, data.version)

    def read(self, folder: Path) -> Any:
        return records.load(load_obj(self.holds), folder)

    def write(self, value: Any, folder: Path) -> None:
        records.save(value, folder)

    def finish(self, *, newest: bool) -> None:
        """The run has succeeded. With `newest`, its results are what later readers get."""
        if newest and (folder := self.versions.pointed(self.pointer)):
            self.versions.point(LATEST, folder.name)

    def forget_run(self) -> None:
        (self.versions.path / self.pointer).unlink(missing_ok=True)

    def _exists(self) -> bool:
        return False  # only the fingerprint can tell, so --only-missing-outputs must not skip the node

    def _describe(self) -> dict[str, Any]:
        return {"filepath": str(self.versions.path)}
