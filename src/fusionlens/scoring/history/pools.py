"""The history's entries pooled into periods that may be shared, and into stretches that can be judged."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import nan, sqrt

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.performance.change_points import Triple
from fusionlens.performance.periods import FREQUENCIES, MOST_PERIODS, joined_runs, period_name
from fusionlens.scoring.changes import share_with_interval
from fusionlens.scoring.history.entries import distinct_patients
from fusionlens.stats.estimates import Z

_YEARS_SHOWN = 3
_STRAY = pd.Timedelta(days=31)
_WITHHELD = (nan, nan, nan)


@dataclass(frozen=True, eq=False)
class Pool:
    """Entries of one model, taken together."""

    entries: pd.DataFrame

    @cached_property
    def rows(self) -> int:
        return int(self.entries["rows"].sum())

    @cached_property
    def worth(self) -> float:
        """How many independent patients the rows are worth. A patient who is scored every day counts once."""
        if len(self.entries) == 1:
            return float(self.entries["worth"].iloc[0])
        return float(min(self.entries["worth"].sum(), distinct_patients(self.entries["patients"])))

    @cached_property
    def counted(self) -> np.ndarray:
        """For each mark, the rows that have a value."""
        return np.sum(self.entries["counted"].tolist(), axis=0)

    @cached_property
    def shares(self) -> np.ndarray:
        """For each mark, the share of those rows that bear it; NaN where they are worth fewer than 11 patients."""
        enough = self.counted * self.worth / self.rows >= min(privacy.SMALLEST_GROUP, self.worth)
        return np.where(enough, np.sum(self.entries["marked"].tolist(), axis=0) / self.counted.clip(1), nan)

    def rate(self, column: str) -> Triple:
        """The share of rows that this column counts, with its interval by patient."""
        share = self.entries[column].sum(skipna=False) / self.rows
        return _WITHHELD if np.isnan(share) else share_with_interval(share, self.worth)

    def mean_risk(self) -> Triple:
        """Over the rows that were given one, with its interval by patient."""
        count, total, squares = self.entries[["with_risk", "risk", "risk_squared"]].sum()
        if distinct_patients(self.entries["patients"]) * count / self.rows < privacy.SMALLEST_GROUP:
            return _WITHHELD
        mean = total / count
        margin = Z * sqrt(max(squares / count - mean**2, 0) / max(self.worth * count / self.rows - 1, 1))
        return mean, max(mean - margin, 0), min(mean + margin, 1)

    def shifts(self) -> pd.Series:
        """For each input, the largest move of one of its shares from training. Which share that is stays untold."""
        first = self.entries.iloc[0]
        patients = self.counted * distinct_patients(self.entries["patients"]) / self.rows
        few = (privacy.SMALLEST_GROUP - 1) / patients.clip(1)
        # Of a share that counts a small group, only the least move that this implies is told.
        shares = np.where((self.shares > 0) & (self.shares <= few), np.minimum(first["usual"], few), self.shares)
        shares = np.where((self.shares < 1) & (self.shares >= 1 - few), np.maximum(first["usual"], 1 - few), shares)
        moves = pd.Series(shares - first["usual"], first["inputs"], dtype=float)[few < 0.5].dropna()
        largest = moves.iloc[np.argsort(-moves.abs().to_numpy(), kind="stable")]
        return largest[~largest.index.duplicated()].round(2)


def shown_entries(entries: pd.DataFrame) -> pd.DataFrame:
    """The entries that a report may pool, with the `era` of each: it counts up whenever the model changes.

    An era's latest batches wait until they have 11 patients, or one report less the one before would describe them.
    """
    entries = entries.assign(era=(entries["model"] != entries["model"].shift()).cumsum())
    eras = []
    for _, era in entries.groupby("era"):
        of_batch = (era["batch"] != era["batch"].shift()).cumsum().to_numpy()
        if runs := _full_runs(era, of_batch, privacy.SMALLEST_GROUP):
            eras.append(_without_stray_days(era[: runs[-1].stop].sort_values("day", kind="stable")))
    if not eras:
        return entries[:0]
    shown = pd.concat(eras)
    return shown[shown["day"] > eras[-1]["day"].max() - pd.DateOffset(years=_YEARS_SHOWN)]


def by_period(shown: pd.DataFrame) -> tuple[str, list[Pool], list[str]]:
    """The finest unit that a chart has room for, a pool of at least 11 patients for each period, and its name."""
    for unit in ("batch", "day", "week", "month"):
        calendar = shown["day"].dt.to_period(FREQUENCIES.get(unit, "D"))
        cells = shown.groupby(["era", calendar, *(["batch"] if unit == "batch" else [])], sort=False).ngroup()
        if cells.max() < MOST_PERIODS:
            break
    if unit == "batch" and not shown.duplicated(["era", "day"]).any():
        unit = "day"
    pools = [
        pool
        for _, era in shown.groupby("era")
        for pool in pooled(era, cells[era.index].to_numpy(), privacy.SMALLEST_GROUP)
    ]
    ends = [calendar[pool.entries.index[[0, -1]]] for pool in pools]
    return unit, pools, [period_name(first, last, "day" if unit == "batch" else unit) for first, last in ends]


def pooled(entries: pd.DataFrame, cells: np.ndarray, patients: int) -> Iterator[Pool]:
    """Neighbouring `cells` of the entries, joined until they have so many patients. The last pool takes the rest."""
    runs = _full_runs(entries, cells, patients)
    for run in runs:
        yield Pool(entries[run.start : len(entries) if run is runs[-1] else run.stop])


def _full_runs(entries: pd.DataFrame, cells: np.ndarray, patients: int) -> list[slice]:
    """Runs of the entries that are made of whole cells and have so many patients. Some may be left at the end."""
    edges = np.r_[0, np.flatnonzero(np.diff(cells)) + 1, len(cells)]
    sketches = entries["patients"].tolist()

    def is_enough(run: slice) -> bool:
        return distinct_patients(sketches[edges[run.start] : edges[run.stop]]) >= patients

    return [slice(edges[run.start], edges[run.stop]) for run in joined_runs(len(edges) - 1, is_enough)]


def _without_stray_days(era: pd.DataFrame) -> pd.DataFrame:
    """Up to ten patients far out at either end count on the nearest day, so that a mistyped year names no period."""
    places = np.arange(len(era))
    first, last = (
        ordered["day"].iloc[_full_runs(ordered, places, privacy.SMALLEST_GROUP)[0].stop - 1]
        for ordered in (era, era[::-1])
    )
    is_stray = (era["day"] < first - _STRAY) | (era["day"] > last + _STRAY)
    return era.assign(day=era["day"].mask(is_stray, era["day"].clip(min(first, last), max(first, last))))
