"""Fusion features that are too many for memory."""

import mmap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from tempfile import TemporaryFile, gettempdir
from typing import Any

import numpy as np

from fusionlens.errors import InputError

_VALUES_AT_ONCE = 1 << 22
_MEDIAN_ROWS = 1001  # evenly spaced rows that a median is taken over


@dataclass(frozen=True, eq=False)
class FeatureFile:
    """Rows of features that are read from disk when they are needed. It is patient data.

    `features[rows]` picks rows without reading them, and `np.asarray(features)` reads them all into memory. An input's
    width may differ between rows, as the length of a sequence does.

    Attributes:
        values: all rows' numbers, one row after another.
        bounds: where each of a row's inputs starts among the `values`, and where the last ends: (rows, inputs + 1).

    Example:
        >>> features = FeatureFile.written([(np.arange(6.0).reshape(2, 3), [2, 1])])
        >>> features.shape, features.block(0).tolist(), np.asarray(features[1:]).tolist()
        ((2, 3), [[0.0, 1.0], [3.0, 4.0]], [[3.0, 4.0, 5.0]])
    """

    values: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of(cls, z: np.ndarray, widths: Sequence[int]) -> "FeatureFile":
        """A matrix (rows, columns) in this form. It stays where it is, in memory or mapped from a file."""
        return cls(z.reshape(-1), _bounds(0, len(z), widths))

    @classmethod
    def written(cls, batches: Iterable[tuple[np.ndarray, Sequence[int]]]) -> "FeatureFile":
        """Write batches, each a matrix with its inputs' widths, to a temporary file.

        The file has no name, so no other program can open it, and it is gone when nothing uses it any more.

        Raises:
            InputError: if the temporary folder is full.
        """
        runs = []
        count = 0
        dtype = None
        with TemporaryFile() as file:
            for z, widths in batches:
                dtype = dtype or z.dtype
                try:
                    file.write(np.ascontiguousarray(z, dtype).data)
                    file.flush()
                except OSError as error:
                    raise InputError(
                        f"The features, of {z[0].nbytes / 1e3:,.0f} kB a row, cannot be written to {gettempdir()} "
                        f"({error.strerror}). Set TMPDIR to a folder on a disk with more room."
                    ) from error
                runs.append((count, len(z), widths))
                count += z.size
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return cls(np.ndarray((count,), dtype, mapped), np.concatenate([_bounds(*run) for run in runs]))

    def __len__(self) -> int:
        return len(self.bounds)

    def __repr__(self) -> str:
        return f"FeatureFile({len(self):,} rows of {self.shape[1]:,} columns)"

    def __getitem__(self, rows: Any) -> "FeatureFile":
        if isinstance(rows, tuple):
            raise InputError("Features on disk are picked by row only. `np.asarray` reads them into memory.")
        return FeatureFile(self.values, np.atleast_2d(self.bounds[rows if isinstance(rows, slice) else np.array(rows)]))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._read(self.bounds[:, 0], self.bounds[:, -1]), dtype)

    @property
    def widths(self) -> np.ndarray:
        """The number of columns of each row's inputs: (rows, inputs)."""
        return np.diff(self.bounds)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows, and the columns of the widest."""
        return len(self), int((self.bounds[:, -1] - self.bounds[:, 0]).max(initial=0))

    def block(self, position: int, rows: Any = slice(None)) -> np.ndarray:
        """The columns of the input at `position`, for rows in which it has one width: (rows, width)."""
        return self._read(self.bounds[rows, position], self.bounds[rows, position + 1])

    def usual_width(self, position: int) -> int:
        """The commonest width of the input at `position`."""
        return int(np.bincount(self.widths[:, position]).argmax())

    def typical(self, position: int, discrete: np.ndarray | None = None, categorical: bool = False) -> np.ndarray:
        """What stands for the input at `position` when it is absent: the mean of the rows with its commonest width.

        Args:
            discrete: True for each of its columns that holds codes, lengths or a mask. Those take their median.
            categorical: whether it is a category, which takes its commonest value.
        """
        alike = self[self.widths[:, position] == self.usual_width(position)]
        if categorical:
            digests = [blake2b(row.tobytes()).digest() for block in alike._blocks(position) for row in block]
            commonest = digests.index(Counter(digests).most_common(1)[0][0])
            return alike.block(position, [commonest])[0].astype(np.float64)
        sums = counts = np.zeros(())
        for block in alike._blocks(position):
            known = np.isfinite(block)
            sums = sums + block.sum(0, np.float64, where=known)
            counts = counts + known.sum(0)
        typical = sums / np.maximum(counts, 1)
        if discrete is not None and discrete.any():
            some_rows = alike[:: -(-len(alike) // _MEDIAN_ROWS)]
            codes = np.concatenate([block[:, discrete] for block in some_rows._blocks(position)])
            typical[discrete] = np.quantile(codes, 0.5, axis=0, method="lower")
        return typical

    def pooled(self, most: int) -> tuple[np.ndarray, tuple[int, ...]]:
        """A summary that fits in memory: each input's columns, averaged in at most so many runs.

        Returns:
            A matrix (rows, columns), and each input's width in it.
        """
        inputs = []
        for position, width in enumerate(self.widths[0]):
            edges = np.linspace(0, width, min(most, width) + 1).astype(int)
            sums = [np.add.reduceat(block, edges[:-1], axis=1) for block in self._blocks(position)]
            inputs.append((np.concatenate(sums) / np.diff(edges)).astype(self.values.dtype))
        return np.hstack(inputs), tuple(means.shape[1] for means in inputs)

    def release(self) -> None:
        """Give the pages that were read back to the system, which would otherwise count them as this process's."""
        mapped = self.values.base
        if isinstance(mapped, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            mapped.madvise(mmap.MADV_DONTNEED)

    def _blocks(self, position: int) -> Iterator[np.ndarray]:
        """The input at `position`, a run of rows at a time."""
        step = max(1, _VALUES_AT_ONCE // self.shape[1])
        for start in range(0, len(self), step):
            yield self.block(position, slice(start, start + step))

    def _read(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        if len(np.unique(ends - starts)) > 1:
            raise InputError("These features differ in width between rows, so they do not make a matrix.")
        rows = np.array([self.values[start:end] for start, end in zip(starts, ends, strict=True)])
        self.release()
        return rows


def _bounds(start: int, rows: int, widths: Sequence[int]) -> np.ndarray:
    within_row = np.cumsum([0, *widths], dtype=np.int64)
    return start + within_row[-1] * np.arange(rows, dtype=np.int64)[:, None] + within_row
