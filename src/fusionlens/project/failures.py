"""Which failures of a run the user can mend, and how to say so."""

import errno
import logging
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fusionlens.errors import InputError

LEAST_FREE_BYTES = 200_000_000
# Libraries that write files themselves pass on the system's words, but not its error number.
_DISK_FULL = ("No space left on device", "Disk quota exceeded", "database or disk is full")


def require_space(data: Path) -> None:
    data.mkdir(parents=True, exist_ok=True)
    if (free := shutil.disk_usage(data).free) < LEAST_FREE_BYTES:
        raise InputError(
            f"{_full(data)} It has {free / 1e6:.0f} MB free, and a run needs at least {LEAST_FREE_BYTES / 1e6:.0f}."
        )


def explained(error: BaseException, data: Path, run: str) -> str | None:
    """The message for the user, or None for a fault of ours, which deserves its traceback."""
    chain = list(causes(error))
    if any(map(_is_full_disk, chain)):
        return f"{_full(data)} Nothing stored earlier is harmed."
    for cause in chain:
        if isinstance(cause, InputError):
            return str(cause) if cause.rows is None else f"{cause} They are listed in {_listed(cause, data, run)}"
    for cause in chain:
        if isinstance(cause, OSError) and _is_refused_access(cause):
            return f"{cause.strerror}: {cause.filename}"
    return None


@contextmanager
def quiet_refusals() -> Iterator[None]:
    """Keep Kedro from logging a node's failure that `explained` will put in one message."""

    def is_unexplained(_: logging.LogRecord) -> bool:
        chain = causes(sys.exc_info()[1])
        return not any(
            isinstance(cause, InputError) or _is_full_disk(cause) or _is_refused_access(cause) for cause in chain
        )

    logger = logging.getLogger("kedro.pipeline.node")
    logger.addFilter(is_unexplained)
    try:
        yield
    finally:
        logger.removeFilter(is_unexplained)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _is_full_disk(error: BaseException) -> bool:
    return any(words in str(error) for words in _DISK_FULL)


def _is_refused_access(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EROFS)


def _full(data: Path) -> str:
    return f"The disk that holds {data} is full. Free some space, for example with `fusionlens prune`, and run again."


def _listed(error: InputError, data: Path, run: str) -> Path:
    """Ids and paths stay out of logs."""
    from fusionlens.report.export import write_csv

    file = data / "problems" / f"{run}.csv"
    write_csv(error.rows, file)
    return file
