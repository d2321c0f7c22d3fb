"""Each case's readings in equal steps of time. Only the filled cells are stored, as one cell of bytes a case."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fusionlens.inputs.timelines.timed import Readings, run_means, run_starts

_CELL = np.dtype([("place", "<u4"), ("value", "<f4")])
_ROUNDING = 1e-9  # of a step, by which a time on its very edge may fall short
_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 24


def packed_grids(readings: Readings, cases: int, steps: int) -> list[bytes | None]:
    """For each case, the mean of each measurement in each step; None if it has no reading."""
    in_step = np.minimum((readings.times * steps + _ROUNDING).astype(np.int32), steps - 1)
    places = readings.measurements.astype(np.int32) * steps + in_step
    starts = run_starts(readings.cases, places)
    cells = np.empty(len(starts), _CELL)
    cells["place"] = places[starts]
    cells["value"] = run_means(readings.values, starts).clip(-1e38, 1e38)
    ends = np.searchsorted(readings.cases[starts], np.arange(1, cases))
    return [part.tobytes() or None for part in np.split(cells, ends)][:cases]


def unpacked_grids(packed: Sequence[object] | pd.Series, measurements: int, steps: int) -> np.ndarray:
    """(cases, steps, measurements), with NaN in a step without a reading."""
    grids = np.full((len(packed), measurements * steps), np.nan, np.float32)
    for grid, cell in zip(grids, packed, strict=True):
        if isinstance(cell, bytes):
            cells = np.frombuffer(cell, _CELL)
            grid[cells["place"]] = cells["value"]
    return grids.reshape(len(packed), measurements, steps).swapaxes(1, 2)


@dataclass(frozen=True)
class GridScaler:
    """How a user's own model expects a grid.

    Attributes:
        mean, std: one for all measurements, or one for each.
        fill: what an empty step holds before scaling; by default `mean`.
        carry: whether an empty step first takes the value before it.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]
    fill: float | None = None
    carry: bool = False

    def columns(self, grids: np.ndarray) -> np.ndarray:
        """Each step's scaled values and then its mask, which is 1 for a reading: (cases, steps * 2 * measurements)."""
        mask = ~np.isnan(grids)
        if self.carry:
            latest = np.maximum.accumulate(mask * np.arange(grids.shape[1], dtype=np.int16)[:, None], axis=1)
            grids = np.take_along_axis(grids, latest, axis=1)
        mean, std = np.array(self.mean, np.float32), np.array(self.std, np.float32)
        filled = np.where(np.isnan(grids), mean if self.fill is None else np.float32(self.fill), grids)
        cases, steps, measurements = grids.shape
        return np.concatenate([(filled - mean) / std, mask], axis=2).reshape(cases, steps * 2 * measurements)


def curve_text(steps: np.ndarray) -> str:
    """One measurement's steps as a line of bars, from its lowest value to its highest. A gap is a dot.

    >>> curve_text(np.array([60, np.nan, 80, 130]))
    '▁·▃█'
    """
    bars = np.fmax.reduceat(steps, np.arange(0, len(steps), -(-len(steps) // _MOST_BARS))).astype(float)
    low, high = np.nanmin(bars), np.nanmax(bars)
    heights = (bars - low) / (high - low) if high > low else bars * 0 + 0.5
    return "".join("·" if np.isnan(height) else _BARS[round(height * (len(_BARS) - 1))] for height in heights)
