"""A picture's coarse outline, and the norm that tells from it when a picture was turned or inverted.

An outline can be turned back for nothing, where the picture would need a second pass through the encoder. If it is
then far more ordinary, the picture was wrong. Where pictures have no right way up, turning changes little.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fusionlens.inputs.norms import Norm, Observed
from fusionlens.inputs.norms.features import Cloud, FeatureNorm
from fusionlens.inputs.norms.norm import OUTLINE

_SIDE = 8
_SAMPLES = 4  # along each side of one of the outline's cells
_BORDER = 0.125  # of each side, which may be padding
_FAINT = 0.02  # of the range of greys: a contrast that is not stretched to 1
_PICTURES_AT_ONCE = 1024
_LEAST_GAIN = 0.3  # in the logarithm of the distance
_CHANGES = ("turned", "upside down", "turned", "inverted, light for dark")


def outlines(arrays: np.ndarray) -> np.ndarray:
    """The middle of each picture (pictures, channels, size, size) in 8 by 8 cells, at one brightness and contrast."""
    count, channels, size, _ = arrays.shape
    samples = _SIDE * _SAMPLES
    places = (size * (_BORDER + (1 - 2 * _BORDER) * (np.arange(samples) + 0.5) / samples)).astype(int)
    cells = np.empty((count, channels * _SIDE**2), np.float32)
    for start in range(0, count, _PICTURES_AT_ONCE):
        pictures = slice(start, start + _PICTURES_AT_ONCE)
        sampled = arrays[pictures][:, :, places[:, None], places] / np.iinfo(arrays.dtype).max
        cells[pictures] = sampled.reshape(-1, _SIDE, _SAMPLES, _SIDE, _SAMPLES).mean((2, 4)).reshape(len(sampled), -1)
    return (cells - cells.mean(1, keepdims=True)) / (cells.std(1, keepdims=True) + _FAINT)


@dataclass(frozen=True)
class PictureNorm(Norm):
    """Adds `undoing`: how much more ordinary a right picture's outline may become when it is turned or inverted."""

    undoing: FeatureNorm | None = None

    @classmethod
    def fit(cls, rows: Observed, ordinary: np.ndarray, columns: int = 1) -> Self:
        norm = super().fit(rows, ordinary, columns)
        if OUTLINE not in rows.views:
            return norm
        undoing = FeatureNorm.fit(rows.views[OUTLINE][ordinary], rows.patients[ordinary], _best_gain)
        return replace(norm, undoing=undoing and replace(undoing, limit=max(undoing.limit, _LEAST_GAIN)))

    def faults(self, rows: Observed) -> Iterator[tuple[int, str]]:
        explained = set()
        if self.undoing is not None and OUTLINE in rows.views:
            gains = _gains(self.undoing.cloud, rows.views[OUTLINE])
            for row in np.flatnonzero(gains.max(0) > self.undoing.limit):
                explained.add(row)
                change = _CHANGES[gains[:, row].argmax()]
                yield row, f"The {rows.name} image is unlike those in training, and may be {change}."
        yield from (fault for fault in super().faults(rows) if fault[0] not in explained)


def _gains(cloud: Cloud, cells: np.ndarray) -> np.ndarray:
    """How much nearer to the cloud's centre each outline comes by each of `_CHANGES`: (changes, rows)."""
    grids = cells.reshape(len(cells), -1, _SIDE, _SIDE)
    changed = [*(np.rot90(grids, turns, (2, 3)) for turns in (1, 2, 3)), -grids]
    return cloud.log_distances(cells) - [cloud.log_distances(grid.reshape(cells.shape)) for grid in changed]


def _best_gain(cloud: Cloud, cells: np.ndarray) -> np.ndarray:
    return _gains(cloud, cells).max(0)
