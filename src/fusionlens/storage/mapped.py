"""Read large rows of an array that is mapped from disk, without leaving them in the process's memory.

A mapped page counts as the process's own until the system needs it back, and a scheduler may end a job for that.
"""

import mmap
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

_LARGE_ROW = 2**20  # bytes
_AROUND = 2**21  # bytes on each side, which the system may have mapped along with a row


def take_rows(arrays: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """A copy of the rows at `positions`.

    >>> take_rows(np.arange(5) * 2, np.array([3, 1])).tolist()
    [6, 2]
    """
    rows = arrays[positions]
    _release(arrays, positions)
    return rows


def each_row(arrays: Any) -> Iterator[Any]:
    """The items of `arrays`, in order."""
    for position, row in enumerate(arrays):
        yield row
        _release(arrays, [position])


def _release(arrays: Any, positions: Iterable[int]) -> None:
    """Only for a whole mapped file. Nothing writes to those, so a page that is needed again is read again."""
    if not isinstance(arrays, np.memmap) or not isinstance(arrays.base, mmap.mmap) or arrays.strides[0] < _LARGE_ROW:
        return
    if not hasattr(mmap, "MADV_DONTNEED"):  # Windows
        return
    size = arrays.strides[0]
    for position in positions:
        start = max(0, int(position) * size // mmap.PAGESIZE * mmap.PAGESIZE - _AROUND)
        arrays.base.madvise(mmap.MADV_DONTNEED, start, size + 2 * _AROUND + mmap.PAGESIZE)
