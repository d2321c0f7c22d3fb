"""The versions of one step, each a folder named by its fingerprint."""

import json
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from fusionlens.storage.atomic import PARTIAL, atomic_write, write_text

LATEST = "latest"
RUN_POINTER = ".run-"
LINEAGE = "lineage.json"
_VERSION = re.compile(r"[0-9a-f]{16}")


@dataclass(frozen=True)
class Versions:
    """Beside the versions lie pointers, small files that name one: `latest`, and one for each run in progress."""

    path: Path

    @property
    def work(self) -> Path:
        """For what all versions share, such as caches."""
        return self.path / "work"

    def scratch(self, version: str) -> Path:
        """For one version in the making. It outlives a kill, and is removed when the version is whole."""
        return self.path / f".scratch-{version}"

    def build(self, version: str, write: Callable[[Path], None]) -> bool:
        """Have `write` fill the version's folder, unless it is stored. Of two runs that want it, one waits.

        Returns:
            Whether `write` was called.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path / f".lock-{version}"):
            needed = not (self.path / version).exists()
            if needed:
                for abandoned in self.path.glob(f"{PARTIAL}*-{version}"):
                    shutil.rmtree(abandoned)
                with atomic_write(self.path / version) as partial:
                    partial.mkdir()
                    write(partial)
            shutil.rmtree(self.scratch(version), ignore_errors=True)
        return needed

    def point(self, pointer: str, version: str) -> None:
        """Let the pointer of that name stand for `version`."""
        write_text(self.path / pointer, version)

    def pointed(self, pointer: str) -> Path | None:
        """The folder that a pointer names; None if there is no such pointer."""
        file = self.path / pointer
        return self.path / file.read_text().strip() if file.exists() else None

    def stored(self) -> list[Path]:
        """The folders of all whole versions, oldest first."""
        folders = [folder for folder in self.path.iterdir() if _VERSION.fullmatch(folder.name)]
        return sorted(folders, key=lambda folder: folder.stat().st_mtime_ns)


def lineage(folder: Path) -> dict[str, str]:
    """The version of each step that a stored version was made from, its own included."""
    return json.loads((folder / LINEAGE).read_bytes())
