"""Which of a picture's values are black and white."""

from dataclasses import dataclass

import numpy as np

from fusionlens.inputs.imaging.decoded import EIGHT_BIT, DecodedImage, UnreadableImageError
from fusionlens.inputs.imaging.depth import Depth, fill, own_depth, peak_of, tails
from fusionlens.inputs.imaging.windows import Window, WindowSetting, chosen_window

HOUNSFIELD = (-1024, 3071)
_AIR = (-1050, -950)  # Hounsfield units
_LEAST_AIR = 0.15  # of a CT slice's pixels
_MARGIN = 0.1  # by which interpolation and noise may pass an end of the scale, as a share of it
_LEAST_FLOAT_PEAK = 64  # of 8-bit values that were resized as floats
# A value is stray if a gap of this share of the picture's range parts it from the rest.
_GAP = 0.015
_WIDE_GAP = 0.5


@dataclass(frozen=True)
class GreyScale:
    """An image input's settings for grey scales, as training settled them."""

    window: WindowSetting = "auto"
    depth: Depth = Depth()  # noqa: RUF009 (it is frozen)

    def limits(self, picture: DecodedImage) -> tuple[float, float]:
        """The values at the two ends of the picture's grey scale, the lower first."""
        if window := self.window_for(picture):
            return window.limits
        if picture.limits:
            return picture.limits
        if picture.unit == "hounsfield":
            return HOUNSFIELD
        values = picture.shown_values
        if picture.unit is None:
            if (peak := self._peak_of_counts(values)) is not None:
                return 0, self.depth.white(peak)
            if limits := self._conventional_limits(values):
                return limits
        return _own_range(picture, _WIDE_GAP if self.window == "range" else _GAP)

    def window_for(self, picture: DecodedImage) -> Window | None:
        """The setting's one window, unless the picture is in colour, or has been windowed to 8 bits or to 0..1."""
        window = chosen_window(self.window)
        if window is None or picture.unit == "hounsfield":
            return window
        if picture.values.ndim == 3 or picture.limits in (EIGHT_BIT, (0, 1)) or _lie_within(picture.shown_values, 0, 1):
            return None
        if isinstance(self.window, str) and picture.shown_values.min() >= 0:
            raise UnreadableImageError(
                f"the window {self.window} is for Hounsfield units, and the file has no value below 0. "
                "Give a centre and a width in the file's own values"
            )
        return window

    def open_peak(self, picture: DecodedImage) -> float | None:
        """The picture's `peak_of`, if its grey scale rests on a depth that its file leaves open."""
        if picture.limits or picture.unit or self.window_for(picture):
            return None
        return self._peak_of_counts(picture.shown_values)

    def _peak_of_counts(self, values: np.ndarray) -> float | None:
        """The peak of values that run from 0 to the white of some bit depth; None for any others."""
        peak = peak_of(values)
        least = 0 if self.window == "range" else -_MARGIN * abs(peak)
        if values.dtype.kind != "u" and tails(values)[0][0] < least:
            return None
        if own_depth(peak) > 16 and fill(peak) < 0.5:
            return None
        if values.dtype.kind in "iu":
            return peak
        if self.window == "range" or peak <= 1 + _MARGIN:
            return None
        return peak if peak > _LEAST_FLOAT_PEAK or _are_whole(values) else None

    def _conventional_limits(self, values: np.ndarray) -> tuple[float, float] | None:
        """The scale of values that are no counts, if they follow a well-known one."""
        if _lie_within(values, 0, 1):
            return 0, 1
        if self.window == "range":
            return None
        if _lie_within(values, -1, 1):
            return -1, 1
        if np.mean((values >= _AIR[0]) & (values <= _AIR[1])) >= _LEAST_AIR and _are_whole(values):
            return HOUNSFIELD
        lowest, highest = tails(values)
        half = 2.0 ** np.ceil(np.log2(max(-lowest[0], highest[0], 1)))
        is_signed_depth = half >= 128 and lowest[0] < -half / 2 and highest[0] > 0
        return (-half, half - 1) if is_signed_depth else None


def _lie_within(values: np.ndarray, low: float, high: float) -> bool:
    """Whether floats keep to this range, but for strays and a margin."""
    if values.dtype.kind != "f":
        return False
    lowest, highest = tails(values)
    return bool(lowest[0] >= low - _MARGIN and highest[0] <= high + _MARGIN)


def _are_whole(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or bool(np.mean(values == np.rint(values)) > 0.99)


def _own_range(picture: DecodedImage, gap: float) -> tuple[float, float]:
    """The least and the greatest value that is not stray. MR's padding is often 0, which is then its true black."""
    lowest, highest = tails(picture.shown_values)
    lowest = np.append(lowest, picture.values.min())
    widest_step = gap * (highest[0] - lowest[0]) or np.inf

    def last_joined(tail: np.ndarray) -> float:
        is_parted = np.abs(np.diff(tail)) > widest_step
        return float(tail[is_parted.argmax()] if is_parted.any() else tail[-1])

    low, high = last_joined(lowest), last_joined(highest)
    return low, high if high > low else low + 1
