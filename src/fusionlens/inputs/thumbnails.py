"""Small pictures of patients' files, as JPEG, for their cards. They are patient data."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BytesIO

import numpy as np

from fusionlens.inputs.file_groups import Arrays
from fusionlens.inputs.kind import FileKind

_ROWS_AT_ONCE = 256
_QUALITY = 80


@dataclass(frozen=True)
class Thumbnails:
    """A JPEG file or none for each of some rows. The files lie end to end, so a stored set is mapped, not read.

    Example:
        >>> thumbnails = Thumbnails.of([None, np.zeros((1, 300, 300), np.uint8)], side=96)
        >>> thumbnails[0], thumbnails[1][6:10]
        (b'', b'JFIF')
    """

    content: np.ndarray  # bytes
    bounds: np.ndarray  # (rows + 1,): where each row's file starts

    @classmethod
    def of(cls, pictures: Iterable[np.ndarray | None], side: int) -> "Thumbnails":
        """Pictures (channels, height, width) that use the whole range of their type, shrunk to at most `side`."""
        return cls.of_files([b"" if pixels is None else _jpeg(pixels, side) for pixels in pictures])

    @classmethod
    def of_files(cls, files: list[bytes]) -> "Thumbnails":
        """JPEG files as they are. An empty one stands for none."""
        return cls(np.frombuffer(b"".join(files), np.uint8), np.cumsum([0, *map(len, files)]))

    def __getitem__(self, row: int) -> bytes:
        return self.content[self.bounds[row] : self.bounds[row + 1]].tobytes()


def has_pictures(spec: FileKind) -> bool:
    """Whether this input's files can be shown as pictures."""
    return spec.thumbnails(np.zeros((1, *spec.shape), spec.stored_type([])), np.array([0]), 1) is not None


def pictures_at(spec: FileKind, arrays: Arrays, positions: np.ndarray, side: int) -> Iterator[np.ndarray | None]:
    """The picture of each of the decoded `arrays` at `positions`, or None for a position of -1.

    They are up to twice `side` wide, as shrinking from there averages pixels, where a kind's thumbnails may skip them.
    """
    for start in range(0, len(positions), _ROWS_AT_ONCE):
        run = positions[start : start + _ROWS_AT_ONCE]
        pictures = iter(np.asarray(spec.thumbnails(arrays, run[run >= 0], 2 * side)))
        for position in run:
            yield next(pictures) if position >= 0 else None


def _jpeg(pixels: np.ndarray, side: int) -> bytes:
    from PIL import Image

    eight_bit = (pixels // (np.iinfo(pixels.dtype).max // 255)).astype(np.uint8)
    image = Image.fromarray(eight_bit[0] if len(eight_bit) == 1 else np.moveaxis(eight_bit, 0, -1))
    image.thumbnail((side, side))
    file = BytesIO()
    image.save(file, "JPEG", quality=_QUALITY, optimize=True)
    return file.getvalue()
