"""A few numbers for each measurement of a case, and the fusion columns that are made of them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fusionlens import privacy
from fusionlens.inputs.scaling import Ranks
from fusionlens.inputs.timelines.timed import Readings, run_means, run_starts

SUMMARIES = ("min", "max", "mean", "last", "trend")
# The penalty on an input's weights is one for all its columns, so these say how much is expected of each: of the
# summaries' ranks, of how far the mean lies from the middle, and of the mark that there was no reading.
_RANK_SCALES = (1, 1, 1, 1, 0.7)
_DISTANCE_SCALE = 0.7
_MARK_SCALE = 1.5


def summarise(readings: Readings, cases: int, measurements: int) -> np.ndarray:
    """(cases, measurements, `SUMMARIES`), with NaN where a case has no reading of a measurement."""
    starts = run_starts(readings.cases, readings.measurements)
    values = readings.values
    lasts = np.append(starts, len(values))[1:] - 1
    parts = [
        np.minimum.reduceat(values, starts),
        np.maximum.reduceat(values, starts),
        run_means(values, starts),
        values[lasts],
        _trends(readings, starts, lasts),
    ]
    summaries = np.full((cases, measurements, len(SUMMARIES)), np.nan)
    summaries[readings.cases[starts], readings.measurements[starts]] = np.column_stack(parts)
    return summaries


def _trends(readings: Readings, starts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
    """The rise of the least-squares line from each run's first time to its last; NaN for a single reading."""
    counts = lasts - starts + 1
    times = readings.times - np.repeat(run_means(readings.times, starts), counts)
    values = readings.values - np.repeat(readings.values[starts], counts)
    spreads = np.where(counts > 1, run_means(times**2, starts), np.nan)
    return run_means(times * values, starts) / spreads * (times[lasts] - times[starts])


@dataclass(frozen=True)
class SummaryRanks:
    """For each measurement, the quantiles of its summaries among the training rows that have a record."""

    ranks: tuple[Ranks, ...]

    @classmethod
    def fit(cls, summaries: np.ndarray, patients: privacy.Column, ordinary: np.ndarray) -> Self:
        """From `summarise`'s array. Statistics are taken of the rows in the mask `ordinary`."""
        present = ~np.isnan(summaries).all((1, 2))
        owners = np.asarray(patients)[present]
        by_measurement = summaries[present].swapaxes(0, 1)
        return cls(tuple(Ranks.fit(values, owners, ordinary[present]) for values in by_measurement))

    def columns(self, summaries: np.ndarray) -> np.ndarray:
        """The fusion columns. A case without a record gets zeros, which is the middle of each."""
        blocks = []
        for ranks, values in zip(self.ranks, summaries.swapaxes(0, 1), strict=True):
            columns = ranks.columns(values, np.isnan(values[:, 0]))
            places, distances, mark = np.split(columns, [len(SUMMARIES), 2 * len(SUMMARIES)], axis=1)
            distance = distances[:, [SUMMARIES.index("mean")]]
            blocks += [places * _RANK_SCALES, distance * _DISTANCE_SCALE, mark * _MARK_SCALE]
        return np.hstack(blocks) * ~np.isnan(summaries).all((1, 2))[:, None]
