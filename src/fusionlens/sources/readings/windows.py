"""Each case's window of time, and the readings that lie in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fusionlens.dates import DateOrder
from fusionlens.errors import InputError
from fusionlens.inputs.number_format import NumberFormat
from fusionlens.inputs.timelines.timed import Readings, TimedKind
from fusionlens.inputs.wildcards import fitting, is_pattern, pattern_key
from fusionlens.sources.readings.lines import Lines
from fusionlens.sources.readings.times import DAY, NUMBER, SORTS, Times, read_times
from fusionlens.sources.table_files import CellTable

MAX_READINGS = 50_000_000  # inside the windows of one input
_SECONDS = {"minutes": 60, "hours": 3600, "days": DAY}


@dataclass(frozen=True)
class Windows:
    """For each case, a window that holds its start but not its end. A case without a time has NaN.

    Attributes:
        stops: the end, or the outcome's time if that is earlier.
        sorts: of the times, as in `Times`.
        order: of day and month, if the cases prove one.
    """

    starts: np.ndarray
    widths: np.ndarray
    stops: np.ndarray
    is_cut_short: np.ndarray
    sorts: np.ndarray
    order: DateOrder | None

    @classmethod
    def of(cls, name: str, spec: TimedKind, cases: CellTable) -> Self:
        """The windows that the input's settings and the table of `cases` give.

        Raises:
            InputError: if the table is strict, and a time cannot be read or compared.
        """
        count = len(cases.cells)
        order = known_order(spec)
        if isinstance(spec.anchor, str) and spec.anchor in cases:
            anchors = read_times(cases, spec.anchor, name, order)
        else:
            anchors = Times(np.full(count, np.nan if isinstance(spec.anchor, str) else spec.anchor), np.zeros(count))
        sorts = anchors.sorts.astype(np.int8)
        widths = spec.window * np.where(sorts == NUMBER, 1, _SECONDS[spec.time_unit])
        starts, ends = anchors.values, anchors.values + widths
        if spec.end is not None:
            starts, ends = anchors.values - widths, anchors.values
        stops = ends
        for column in filter(cases.__contains__, spec.outcome_time):
            outcomes = read_times(cases, column, name, anchors.order or order)
            is_unlike = (outcomes.sorts != sorts) & ~np.isnan(outcomes.values + starts)
            cause = (
                f"a time in {column!r} that is not written as the times of {name!r} are: {_anchor_text(spec, sorts)}"
            )
            cases.reject(pd.Series(is_unlike, cases.cells.index), cause, column)
            stops = np.where((outcomes.values < stops) & ~is_unlike, outcomes.values, stops)
        return cls(starts, widths, stops, stops < ends, sorts, anchors.order)


def known_order(spec: TimedKind) -> DateOrder | None:
    """The order of day and month that the study sets, or else that training settled."""
    return spec.date_order or (spec.trained.date_order if spec.trained else None)


class Gathering:
    """Collects the readings in the cases' windows, a file at a time, and keeps nothing else of a file.

    Args:
        absent: codes for "not known".

    Attributes:
        names: the measurements so far. Those that fit a pattern are added as they turn up.
        firsts, lasts: the time of each case's first and last line, as a share of its window. Lines of any measurement
            count, up to a window's width outside it.
        has_lines, has_lines_inside: whether each case's key has any line, and any in its window.
        has_untimed: whether some line of a case had no time.
        formats, order: what the lines showed of how numbers and dates are written.
    """

    def __init__(self, name: str, spec: TimedKind, cases: CellTable, windows: Windows, absent: Sequence[str]) -> None:
        self.name, self.spec, self.cases, self.windows, self.absent = name, spec, cases, windows, absent
        self.names = list(spec.columns)
        self.firsts = np.full(len(cases.cells), np.nan)
        self.lasts = self.firsts.copy()
        self.has_lines = np.zeros(len(cases.cells), bool)
        self.has_lines_inside = self.has_lines.copy()
        self.has_untimed = False
        self.formats: dict[str, NumberFormat] = {}
        self.order: DateOrder | None = None
        self._parts = [(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0), np.empty(0))]

    def readings(self) -> Readings:
        """All that were added."""
        return Readings.of(*map(np.concatenate, zip(*self._parts, strict=True)))

    def add(self, lines: Lines) -> None:
        """Take the readings of `lines`. A value outside every window is not read, so it cannot be at fault.

        Raises:
            InputError: if the table is strict and a cell cannot be read, or past `MAX_READINGS`.
        """
        self.cases.notes += [note for note in lines.table.notes if note not in self.cases.notes]
        is_placed = (lines.case_keys >= 0) & ~np.isnan(self.windows.starts)
        self.has_lines |= (lines.case_keys >= 0) & np.isin(lines.case_keys, lines.line_keys)
        is_wanted = np.isin(lines.line_keys, lines.case_keys[is_placed])
        if not is_wanted.any():
            return
        table = lines.table.take(pd.Series(is_wanted, lines.table.cells.index))
        table.trained = dict(self.spec.trained.formats) if self.spec.trained else {}
        keys = lines.line_keys[is_wanted]
        placed = np.flatnonzero(is_placed)
        times = self._times(table, keys, lines.case_keys[placed], placed)
        self._pass_on_problems(table.problems, keys, lines.case_keys)

        owners, places = self._pairs(times, keys, lines.case_keys[placed], placed)
        shares = (times[places] - self.windows.starts[owners]) / self.windows.widths[owners]
        self.has_lines_inside[owners] = True
        is_inside = np.zeros(len(times), bool)
        is_inside[places] = True
        table = table.take(pd.Series(is_inside, table.cells.index))
        table.problems = pd.Series("", table.cells.index, dtype="str")
        places = (np.cumsum(is_inside) - 1)[places]
        for measurements, values in self._values(table):
            kept = ~np.isnan(values)[places]
            self._parts.append((owners[kept], measurements[places[kept]], shares[kept], values[places[kept]]))
            self._require_room(sum(len(part[0]) for part in self._parts))
        is_faulty = (table.problems != "").to_numpy()[places]
        self._pass_on_problems(table.problems.iloc[places[is_faulty]], owners[is_faulty], np.arange(len(self.firsts)))

    def _times(self, table: CellTable, keys: np.ndarray, case_keys: np.ndarray, placed: np.ndarray) -> np.ndarray:
        """Each line's time; NaN if it has none that can be compared with its cases' windows."""
        spec = self.spec
        times = read_times(table, spec.time, self.name, known_order(spec) or self.order or self.windows.order)
        self.order = self.order or times.order
        self.has_untimed |= bool(np.isnan(times.values).any())
        sort_of_key = np.zeros(case_keys.max() + 1, np.int8)
        sort_of_key[case_keys] = self.windows.sorts[placed]
        is_unlike = (times.sorts != sort_of_key[keys]) & ~np.isnan(times.values)
        if is_unlike.any():
            first = is_unlike.argmax()
            theirs = _anchor_text(spec, sort_of_key[keys[[first]]])
            cause = f"{SORTS[times.sorts[first]]} in {spec.time!r}, but {theirs}"
            table.reject(pd.Series(is_unlike, table.cells.index), cause, spec.time)
        # A reading that is only dated may have been taken at any time of that day, so after the window's end.
        end_of_day = (DAY - 1) * times.whole_days * (times.sorts != NUMBER)
        return np.where(is_unlike, np.nan, times.values + end_of_day)

    def _pairs(
        self, times: np.ndarray, keys: np.ndarray, case_keys: np.ndarray, placed: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each case with each line in its window, as two arrays of positions. This also notes the records' edges."""
        timed = np.flatnonzero(~np.isnan(times))
        in_order = timed[np.lexsort((times[timed], keys[timed]))]
        ordered = keys[in_order] + 1j * times[in_order]  # complex numbers sort by one part, and then by the other

        def place_of(case_times: np.ndarray) -> np.ndarray:
            return np.searchsorted(ordered, case_keys + 1j * case_times)

        starts, widths, stops = (
            values[placed] for values in (self.windows.starts, self.windows.widths, self.windows.stops)
        )
        earliest, latest = place_of(starts - widths), place_of(starts + 2 * widths)
        near = latest > earliest
        for edges, ends, further in ((self.firsts, earliest, np.fmin), (self.lasts, latest - 1, np.fmax)):
            shares = (ordered.imag[ends[near]] - starts[near]) / widths[near]
            edges[placed[near]] = further(edges[placed[near]], shares)

        firsts = place_of(starts)
        counts = np.maximum(place_of(stops) - firsts, 0)
        self._require_room(counts.sum())
        offsets = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts - firsts, counts)
        return np.repeat(placed.astype(np.int32), counts), in_order[offsets]

    def _values(self, table: CellTable) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each column of values, each line's measurement as a place in `names`, and its value or NaN."""
        spec = self.spec
        if spec.names and spec.values:
            spellings, distinct = pd.factorize(table.text(spec.names))
            measurements = np.array([*map(self._place_of, distinct), -1], np.int32)[spellings]
            table.cells = table.cells.assign(**{spec.values: table.cells[spec.values].where(measurements >= 0)})
            yield measurements, self._numbers(table, spec.values)
            return
        for place, column in enumerate(self.names):
            if column in table:
                yield np.full(len(table.cells), place, np.int32), self._numbers(table, column)

    def _place_of(self, measurement: str) -> int:
        """In `names`; -1 if the input does not take it."""
        keys = [pattern_key(name) for name in self.names]
        if pattern_key(measurement) in keys:
            return keys.index(pattern_key(measurement))
        patterns = () if self.spec.trained else filter(is_pattern, self.spec.columns)
        if not any(fitting(pattern, [measurement]) for pattern in patterns):
            return -1
        self.names.append(measurement)
        return len(self.names) - 1

    def _numbers(self, table: CellTable, column: str) -> np.ndarray:
        """Only the filled cells are parsed, as most of a lab's are empty."""
        is_filled = table.cells[column].notna()
        filled = table.take(is_filled).without(self.absent, [column])
        filled.trained = {column: NumberFormat()} | table.trained  # no reading is known that `inf` could stand for
        numbers = np.full(len(is_filled), np.nan)
        numbers[is_filled] = filled.measurements(column)
        table.problems.update(filled.problems[filled.problems != ""])
        if (found := filled.measured[column].format).decimal:
            self.formats.setdefault(column, found)
        return numbers

    def _pass_on_problems(self, problems: pd.Series, keys: np.ndarray, case_keys: np.ndarray) -> None:
        """Give each new patient the first problem among the lines with their key."""
        is_faulty = (problems != "").to_numpy()
        if is_faulty.any():
            firsts = problems[is_faulty].groupby(keys[is_faulty]).first()
            sentences = firsts.str.replace("The row has", f"A line of {self.name} has").reindex(
                case_keys, fill_value=""
            )
            self.cases.problems[:] = (self.cases.problems + " " + sentences.to_numpy()).str.strip()

    def _require_room(self, readings: int) -> None:
        if readings > MAX_READINGS:
            raise InputError(
                f"The windows of {self.name!r} hold more than {MAX_READINGS:,} readings, which is the limit. "
                "Take fewer `columns`, or export means over some minutes."
            )


def _anchor_text(spec: TimedKind, sorts: np.ndarray) -> str:
    if isinstance(spec.anchor, str):
        return f"the cases' {spec.anchor!r} is {SORTS[sorts.max()]}"
    return "the window is placed by a number; for timestamps, `start` or `end` names the cases' column of them"
