"""Writes that a kill cannot leave half done."""

import atexit
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

PARTIAL = ".partial-"


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield a temporary path beside `target`, for a file or a folder, and rename it into place on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{PARTIAL}{uuid4().hex[:8]}-{target.name}")
    try:
        yield partial
        partial.replace(target)
    finally:
        if partial.is_dir():
            shutil.rmtree(partial)
        partial.unlink(missing_ok=True)


def write_text(target: Path, text: str) -> None:
    """Replace `target`, so that a reader sees either its old text or the new."""
    with atomic_write(target) as partial:
        partial.write_text(text, encoding="utf-8")


def temporary_folder() -> Path:
    """A new private folder, which is removed when the process ends."""
    folder = Path(tempfile.mkdtemp(prefix="fusionlens-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
