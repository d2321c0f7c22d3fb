"""The bit depth of pictures whose files do not state it.

A 16-bit PNG or an array of integers may hold 8, 10, 12, 14 or 16 bits. Only its brightest values tell.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

DEPTHS = (8, 10, 12, 14, 16, 32)
_ABOUT_AS_BRIGHT = 0.85
_OVERSHOOT = 1.02  # an export that multiplies by 4,096, or interpolates, goes a little past its white
_MOST_BURNT_IN = 0.02  # of the pixels


@dataclass(frozen=True)
class Depth:
    """What is known of a study's pictures, beyond each one's own values."""

    least: int | None = None  # no picture has fewer bits, unless `dimmest` is known and it fits far fewer
    dimmest: float = 0  # the least peak among training pictures that all had one depth; 0 if `least` was stated

    def white(self, peak: float) -> int:
        """The value that stands for white, in a picture whose `peak_of` is `peak`.

        A picture that fits two bits fewer than the training pictures is taken for another export if it is then about
        as bright as they were, and else for a dark one of their depth.

        >>> Depth().white(700), Depth(least=12).white(700)
        (1023, 4095)
        >>> Depth(dimmest=3900).white(700), Depth(dimmest=3900).white(1000)
        (4095, 1023)
        """
        bits = own_depth(peak)
        if self.least:
            is_another_export = self.dimmest > 0 and bits < min(self.least - 2, own_depth(self.dimmest))
            if peak <= _OVERSHOOT * 2**self.least and not is_another_export:
                bits = self.least
        elif peak >= self.dimmest:  # even if it happens to end at an odd depth's white
            bits = max(bits, own_depth(self.dimmest))
        elif own_depth(self.dimmest) == bits + 2 and fill(peak) < _ABOUT_AS_BRIGHT * fill(self.dimmest):
            bits += 2
        return 2**bits - 1

    @classmethod
    def of_cohort(cls, peaks: Sequence[float]) -> "Depth":
        """What the `peaks` of training pictures show: one export, maybe with dark pictures, or several depths.

        >>> Depth.of_cohort([4000, 3900]).dimmest, Depth.of_cohort([4000, 3900, 700]).least
        (3840.0, 12)
        >>> Depth.of_cohort([4000, 3900, 1000])
        Depth(least=None, dimmest=0)
        """
        fills: dict[int, list[float]] = {}
        for peak in sorted(peaks):
            fills.setdefault(own_depth(peak), []).append(fill(peak))
        if not fills:
            return cls()
        step = 2 ** min(fills) / 16  # coarse, as it is stored with the model
        dimmest = max(min(min(peaks) // step, 15), 5) * step
        if (deepest := own_depth(max(peaks))) % 2:  # shown by the few that saturate, and true of the others too
            return cls(deepest, 2.0 ** (deepest - 2))
        if len(fills) == 1:
            return cls(dimmest=dimmest)
        least = None
        for lesser, greater in pairwise(fills):
            if not _are_one_export(fills[lesser], fills[greater], greater - lesser):
                break
            least = greater
        return cls(least, dimmest if least else 0)


def own_depth(peak: float) -> int:
    """The least usual depth that holds `peak`; or an odd one, if the picture saturates at exactly its white."""
    if _is_a_white(peak) and peak < 2**16:
        return int(peak).bit_length()
    return next((bits for bits in DEPTHS if peak <= _OVERSHOOT * 2**bits), DEPTHS[-1])


def fill(peak: float) -> float:
    """The share of its `own_depth` that a picture reaches."""
    return peak / (2 ** own_depth(peak) - 1)


def peak_of(values: np.ndarray) -> float:
    """The highest of a row of values, apart from hot pixels, and from text that was burnt in at a greater depth."""
    peak = float(tails(values)[1][0])
    if _is_a_white(peak):
        below = values[values < peak]
        if len(below) >= (1 - _MOST_BURNT_IN) * len(values) and (rest := float(tails(below)[1][0])) < peak / 2:
            return rest
    return peak


def tails(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest of a row of values: as many as could be stray, and one more. Each runs outward."""
    strays = min(max(3, len(values) // 1000), (len(values) - 1) // 4)
    ordered = np.partition(values, strays)
    lowest = np.sort(ordered[: strays + 1])[::-1]
    ordered.partition(len(values) - strays - 1)
    highest = np.sort(ordered[-strays - 1 :])
    return lowest.astype(float), highest.astype(float)


def _is_a_white(value: float) -> bool:
    return value >= 255 and value == 2 ** int(value).bit_length() - 1


def _are_one_export(lesser: list[float], greater: list[float], bits_apart: int) -> bool:
    """Whether pictures that fit a lesser depth are the dark ones among those of a greater. Each is given by its `fill`.

    Pictures of another export fill their own depth to the top, or as far as the others fill theirs.
    """
    lesser_fill, greater_fill = np.median(lesser), np.median(greater)
    if bits_apart > 2 or abs(lesser_fill - greater_fill) < 0.1:
        return False
    spills_over = greater_fill < 0.5
    are_dark_few = len(lesser) <= len(greater) and lesser_fill < min(0.95, greater_fill)
    return bool(spills_over and lesser_fill < 0.99) or bool(are_dark_few)
