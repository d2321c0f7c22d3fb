"""Several files for each case, with each file's array held once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

IMAGE_COUNT = "number of images in "  # with an input's name, the column that counts each row's group


@dataclass(frozen=True)
class FileGroups:
    """It stands where an input of one file a row has an array of them, and a row's position names a group.

    Attributes:
        arrays: (files, ...), such as pixels or an encoder's features.
        members: the positions in `arrays` of every group's files, end to end.
        bounds: (groups + 1,), where each group starts in `members`.

    Example:
        >>> groups = FileGroups(np.array([[1.0], [3.0], [8.0]]), np.array([0, 1, 1, 2]), np.array([0, 2, 4]))
        >>> groups.means().tolist(), groups[np.array([1, -1])].counts.tolist()
        ([[2.0], [5.5]], [2, 0])
    """

    arrays: np.ndarray
    members: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of(cls, arrays: "Arrays") -> "FileGroups":
        """`arrays` if they are groups, and else a group for each."""
        if isinstance(arrays, FileGroups):
            return arrays
        return cls(arrays, np.arange(len(arrays)), np.arange(len(arrays) + 1))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[np.ndarray]:
        """Each group's arrays."""
        return (self.arrays[self.files_in(position)] for position in range(len(self)))

    def __getitem__(self, positions: np.ndarray) -> "FileGroups":
        """The groups at `positions`, with a copy of their arrays, in order. A position of -1 gives an empty one."""
        files, owners = self.files_at(positions)
        return FileGroups(self.arrays[files], np.arange(len(files)), owners.searchsorted(np.arange(len(positions) + 1)))

    @property
    def counts(self) -> np.ndarray:
        """The number of files in each group."""
        return np.diff(self.bounds)

    def files_in(self, position: int) -> np.ndarray:
        """The positions in `arrays` of one group's files."""
        return self.members[self.bounds[position] : self.bounds[position + 1]]

    def files_at(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The files of the groups at `positions`, end to end; and for each file, its group's place in `positions`."""
        held = np.flatnonzero(positions >= 0)
        starts = self.bounds[positions[held]]
        counts = self.bounds[positions[held] + 1] - starts
        places = np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)
        return self.members[places], np.repeat(held, counts)

    def means(self) -> np.ndarray:
        """Each group's mean array, in float32; NaN for an empty one."""
        means = np.full((len(self), *self.arrays.shape[1:]), np.nan, np.float32)
        for position in np.flatnonzero(self.counts).tolist():
            means[position] = self.arrays[self.files_in(position)].mean(0)
        return means


Arrays = np.ndarray | FileGroups  # what a row's position points into


def per_file(arrays: Arrays) -> np.ndarray:
    """One array for each file."""
    return FileGroups.of(arrays).arrays


def grouped_as(arrays: Arrays, of_files: np.ndarray) -> Arrays:
    """Something else for each of `per_file(arrays)`, such as its features, in the groups of `arrays` if it has any."""
    return replace(arrays, arrays=of_files) if isinstance(arrays, FileGroups) else of_files
