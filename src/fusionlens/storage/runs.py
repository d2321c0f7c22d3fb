"""Which runs are alive. Each holds a lock, which the system releases however its process ends."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


def data_folder(project: Path) -> Path:
    """FUSIONLENS_DATA, else `data/`. A relative path starts at the project's folder."""
    return project / os.environ.get("FUSIONLENS_DATA", "data")


@contextmanager
def gate(data: Path) -> Iterator[None]:
    """No run starts while this is held."""
    (data / ".runs").mkdir(parents=True, exist_ok=True)
    with FileLock(data / ".runs" / "gate"):
        yield


@contextmanager
def alive(data: Path, run: str) -> Iterator[None]:
    """The run is alive within this context. Its mark stays, also after a kill, until `forget` removes it."""
    lock = FileLock(_lock_file(data, run))
    with gate(data):
        lock.acquire()
        _mark(data, run).touch()
    try:
        yield
    finally:
        lock.release()
        if not _mark(data, run).exists():
            _remove_lock(data, run)


def runs(data: Path) -> dict[str, bool]:
    """Each run that has started and is not forgotten, and whether it is alive."""
    marks = sorted((data / ".runs").glob("*.started"))
    return {mark.stem: _is_held(_lock_file(data, mark.stem)) for mark in marks}


def forget(data: Path, run: str) -> None:
    """Remove the run's traces. A lock that is still held is left for `alive` to remove, as Windows cannot delete it."""
    _mark(data, run).unlink(missing_ok=True)
    if not _is_held(_lock_file(data, run)):
        _remove_lock(data, run)


def _mark(data: Path, run: str) -> Path:
    return data / ".runs" / f"{run}.started"


def _lock_file(data: Path, run: str) -> Path:
    return data / ".runs" / f"{run}.lock"


def _is_held(lock_file: Path) -> bool:
    try:
        with FileLock(lock_file, timeout=0):
            return False
    except Timeout:
        return True


def _remove_lock(data: Path, run: str) -> None:
    with suppress(PermissionError):  # on Windows, while another run is looking at it
        _lock_file(data, run).unlink(missing_ok=True)
