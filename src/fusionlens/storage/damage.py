"""Tell what is wrong with a user's file from what went wrong with the machine, or with FusionLens."""

import csv
import errno
import struct
import sys
import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum

from fusionlens.errors import InputError


class Fault(StrEnum):
    """What is wrong with a file. Each value ends a sentence that begins with the file."""

    MISSING = "does not exist"
    FORBIDDEN = "may not be read: there is no permission"
    DAMAGED = "is damaged or cut short"


_FAULTS_BY_ERRNO = {
    errno.ENOENT: Fault.MISSING,
    errno.ENOTDIR: Fault.MISSING,
    errno.EISDIR: Fault.MISSING,
    errno.ENAMETOOLONG: Fault.MISSING,
    errno.ELOOP: Fault.MISSING,
    errno.EACCES: Fault.FORBIDDEN,
    errno.EPERM: Fault.FORBIDDEN,
    errno.EINVAL: Fault.DAMAGED,  # a seek to an offset that the file itself gave
}
_CONTENT_ERRORS = (ValueError, EOFError, OSError, csv.Error, struct.error, zlib.error)
# Fed a damaged file, these raise errors of any class.
_PARSERS = ("PIL.", "pydicom.", "nibabel.", "tifffile.", "numpy.lib.", "zipfile.", "tarfile.")


@contextmanager
def reading(refusal: Callable[[Fault], InputError]) -> Iterator[None]:
    """Turn a file's fault inside the block into `refusal(fault)`, and let every other error be what it is.

    Keep the block to the calls that open and parse the file. A lack of memory, an I/O error or too many open files
    says nothing about the file, so no patient may be set aside for it. Such an error loses the file's name on its way
    out, because that can identify a patient.

    >>> with reading(lambda fault: InputError(f"The archive {fault}.")):
    ...     zlib.decompress(b"not compressed")
    Traceback (most recent call last):
    fusionlens.errors.InputError: The archive is damaged or cut short.
    """
    earlier = sys.exception()
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        fault = _fault_behind(error, earlier)
        if fault is None:
            raise
        raise refusal(fault) from None


def _fault_behind(error: BaseException, earlier: BaseException | None) -> Fault | None:
    """The file's fault, if `error` shows one. The machine's failure is raised, even where a parser has wrapped it."""
    for cause in _causes(error, earlier):
        # Pillow's decoders report a lack of memory as an OSError with no number.
        if isinstance(cause, MemoryError) or (isinstance(cause, OSError) and str(cause).startswith("out of memory")):
            raise MemoryError("There is not enough memory to read a file.") from None
        if isinstance(cause, OSError) and cause.errno is not None:
            if cause.errno not in _FAULTS_BY_ERRNO:
                raise OSError(cause.errno, cause.strerror).with_traceback(cause.__traceback__) from None
            return _FAULTS_BY_ERRNO[cause.errno]
    if isinstance(error, ImportError):
        return None
    if isinstance(error, _CONTENT_ERRORS) or _raised_in_parser(error):
        return Fault.DAMAGED
    return None


def _causes(error: BaseException | None, earlier: BaseException | None) -> Iterator[BaseException]:
    """`error`, and the errors that led to it, back to the `earlier` one that the caller was already handling."""
    while error is not None and error is not earlier:
        yield error
        error = error.__cause__ or error.__context__


def _raised_in_parser(error: BaseException) -> bool:
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(f"{module}.".startswith(_PARSERS) for module in modules)
