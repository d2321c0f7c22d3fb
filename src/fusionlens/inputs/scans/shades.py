"""The `window` of a volume input: which values are to be black and white."""

from typing import Annotated, Literal

import numpy as np

from fusionlens.inputs.imaging.windows import CT_WINDOWS, Window, window_check
from fusionlens.inputs.scans.refusals import UnusableExamError

_IN_HOUNSFIELD_UNITS = CT_WINDOWS | {"ct": Window(centre=0, width=2000)}
_AIR = (-1100, -800)  # Hounsfield units
_LEAST_AIR = 0.02  # of the voxels
_CLIPPED_PERCENT = 0.5
_MOST_VOXELS = 1_000_000  # that are looked at


VolumeWindow = Annotated[
    Literal["auto", "range", "ct", "brain", "soft_tissue", "liver", "lung", "bone"] | Window,
    window_check("auto", "range", *_IN_HOUNSFIELD_UNITS),
]


def is_ct(values: np.ndarray, modality: str) -> bool:
    """NIfTI names no modality. There, CT is told by its air, which is far commoner than any value as far above 0."""
    if modality not in ("", "OT"):
        return modality == "CT"
    sample = _sample(values)
    air, mirrored = (((signed > _AIR[0]) & (signed < _AIR[1])).mean() for signed in (sample, -sample))
    return bool(air > max(_LEAST_AIR, 2 * mirrored))


def shaded(values: np.ndarray, modality: str, window: VolumeWindow, *, inverted: bool = False) -> np.ndarray:
    """A new array of the `values` from 0, black, to 1. A voxel that is NaN is black.

    Raises:
        UnusableExamError: if the window is for CT and the volume is none, or the other way round.
    """
    if window == "auto":
        window = "ct" if is_ct(values, modality) else "range"
    if isinstance(window, Window):
        black, white = window.limits
    elif window == "range":
        if is_ct(values, modality):
            raise UnusableExamError("it is CT, but the input's `window` is range, which is for MR and PET")
        black, white = _own_range(values)
        black, white = (white, black) if inverted else (black, white)
    else:
        if modality in ("MR", "PT") or not (_sample(values) < 0).any():
            raise UnusableExamError(
                f"it is no CT in Hounsfield units, for which the input's `window`, {window}, is made. A window with "
                "`centre` and `width` takes any values"
            )
        black, white = _IN_HOUNSFIELD_UNITS[window].limits
    shades = np.subtract(values, black, dtype=np.float32, order="C")
    shades /= white - black
    np.fmax(shades, 0, out=shades)
    return np.minimum(shades, 1, out=shades)


def _own_range(values: np.ndarray) -> tuple[float, float]:
    """The darkest and brightest voxels are clipped. A flat background has no say in white, however much there is."""
    sample = _sample(values)
    black = np.percentile(sample, _CLIPPED_PERCENT)
    lit = sample[sample > black]
    if not len(lit):
        raise UnusableExamError("the volume is blank")
    return float(black), float(np.percentile(lit, 100 - _CLIPPED_PERCENT))


def _sample(values: np.ndarray) -> np.ndarray:
    step = int(np.ceil((values.size / _MOST_VOXELS) ** (1 / 3)))
    sample = values[::step, ::step, ::step]
    finite = sample[np.isfinite(sample)]
    if not len(finite):
        raise UnusableExamError("the volume's values are not finite")
    return finite
