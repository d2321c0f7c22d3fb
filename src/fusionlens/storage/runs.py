"""Which runs are alive. Each holds a lock, which the system releases however its process ends."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


def data_folder(project: Path) -> Path:
    return project / os.environ.get("FUSIONLENS_DATA", "data")


@contextmanager
def gate(data: Path) -> Iterator[None]:
    """No run starts while this is held."""
    (data / ".runs").mkdir(parents=True, exist_ok=True)
    with FileLock(data / ".runs" / "gate"):
        yield


@contextmanager
def alive(data: Path, run: str) -> Iterator[None]:
    """The run's mark stays if its process is killed, until `forget` removes it."""
    lock = FileLock(data / ".runs" / f"{run}.lock")
    with gate(data):
        lock.acquire()
        (data / ".runs" / f"{run}.started").touch()
    try:
        yield
    finally:
        lock.release()


def runs(data: Path) -> dict[str, bool]:
    """Each run that has started and is not forgotten, and whether it is alive."""
    found = {}
    for mark in sorted((data / ".runs").glob("*.started")):
        try:
            with FileLock(mark.with_suffix(".lock"), timeout=0):
                found[mark.stem] = False
        except Timeout:
            found[mark.stem] = True
    return found


def forget(data: Path, run: str) -> None:
    for suffix in ("started", "lock"):
        (data / ".runs" / f"{run}.{suffix}").unlink(missing_ok=True)
