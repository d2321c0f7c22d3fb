"""What every reader of an image format gives, and how it refuses a file."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fusionlens.errors import InputError
from fusionlens.storage.damage import Fault, reading

MAX_PIXELS = 80_000_000
EIGHT_BIT = (0, 255)
_REASONS = {
    Fault.MISSING: "the file does not exist",
    Fault.FORBIDDEN: "there is no permission to read the file",
    Fault.DAMAGED: "the file is damaged or is not an image",
}


class UnreadableImageError(InputError):
    """Its message says why, and leaves out the path, which can identify a patient."""


@dataclass(frozen=True)
class DecodedImage:
    """A file's values, upright, with all that the file says of their meaning."""

    values: np.ndarray  # (rows, columns) or (rows, columns, 3)
    limits: tuple[float, float] | None = None  # the two ends of the grey scale, if the file states them
    unit: Literal["hounsfield", "arbitrary"] | None = None  # of CT; of MR and PET
    inverted: bool = False  # whether the lower end is white
    opacity: np.ndarray | None = None  # (rows, columns), from 0 to 1; 0 where a pixel is no part of the picture
    pixel_height: float = 1  # as a multiple of a pixel's width
    region: tuple[float, float] | None = None  # the width and height in use: a reduced JPEG ends in part of a pixel

    @property
    def shown_values(self) -> np.ndarray:
        """The values of the pixels that are part of the picture, in one row."""
        if self.opacity is None or not self.opacity.any():
            return self.values.ravel()
        return self.values[self.opacity > 0].ravel()


def parsing() -> AbstractContextManager[None]:
    """A block in which a fault of the file, and no other, raises `UnreadableImageError`."""
    return reading(lambda fault: UnreadableImageError(_REASONS[fault]))


def check_size(pixels: int) -> None:
    """Refuse a picture of so many `pixels` that decoding it could use up the memory."""
    if pixels > MAX_PIXELS:
        raise too_large()


def too_large() -> UnreadableImageError:
    return UnreadableImageError(f"the image has more than {MAX_PIXELS:,} pixels, which is the limit")


def several_frames() -> UnreadableImageError:
    return UnreadableImageError("the file holds several frames, as a volume or a film does, and not one picture")
