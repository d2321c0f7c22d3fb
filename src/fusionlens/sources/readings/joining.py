"""An input's fields for each case, from the readings in its window."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.cohort import FlowStep
from fusionlens.errors import InputError
from fusionlens.inputs.timelines.timed import MAX_MEASUREMENTS, Readings, TimedKind, Trained
from fusionlens.sources.case_files import Saving
from fusionlens.sources.columns import absent_codes
from fusionlens.sources.readings import lengths
from fusionlens.sources.readings.lines import (
    Lines,
    carried_lines,
    carrying_column,
    file_lines,
    matched_names,
    with_found_columns,
)
from fusionlens.sources.readings.windows import Gathering, Windows
from fusionlens.sources.table_files import CellTable, matching_tables

_SELDOM = 0.01  # the share of training records that count as unusually short


@dataclass(frozen=True)
class Cases:
    """The cases to which readings are joined.

    Attributes:
        table: their cells. It gets the notes, and the problems of new patients.
        patients: each case's patient.
        labels: a column for each outcome; None for new patients.
        frame: the caller's data frame, with a row for each case, in which they may carry their readings.
        folder: where the long tables lie; None if no file may be read.
        keys: the columns that could join a long table, the preferred one first.
        reserved: columns that no pattern takes, such as the label.
        absent: the study's codes for "not known".
    """

    table: CellTable
    patients: pd.Series
    saving: Saving
    labels: pd.DataFrame | None = None
    frame: pd.DataFrame | None = None
    folder: Path | None = None
    keys: Sequence[str] = ()
    reserved: Collection[str] = ()
    absent: Sequence[str] = ()


@dataclass(frozen=True)
class Joined:
    """One input, as it will read all later patients, with its `fields` and whose outcome came `too_early`."""

    spec: TimedKind
    fields: pd.DataFrame
    too_early: pd.Series


def join_readings(inputs: Mapping[str, TimedKind], cases: Cases) -> dict[str, Joined]:
    """Read each of the `inputs` for the `cases`, from what they carry or else from its files.

    Raises:
        InputError: if the cases have labels, and a file or a cell cannot be read or no window holds a reading.
    """
    windows = {}
    for name, spec in inputs.items():
        columns = [column for column in spec.time_columns if column in cases.table]
        windows[name] = Windows.of(name, spec, cases.table.without(absent_codes(spec, cases.absent), columns))
    if windows and cases.labels is not None:  # a case that one input leaves out has no say in the lengths of another
        is_left_out = np.any([own.is_cut_short for own in windows.values()], axis=0)
        cases = replace(cases, labels=cases.labels.mask(pd.Series(is_left_out, cases.labels.index), axis=0))
    return {name: _joined(name, spec, cases, windows[name]) for name, spec in inputs.items()}


def _joined(name: str, spec: TimedKind, cases: Cases, windows: Windows) -> Joined:
    table = cases.table
    spec, sources = _lines(name, spec, cases)
    _require_few(name, spec)
    gathering = Gathering(name, spec, table, windows, absent_codes(spec, cases.absent))
    for lines in sources:
        gathering.add(lines)
    readings = gathering.readings()
    if spec.names and not spec.trained:
        spec, readings = _with_named_measurements(name, spec, gathering.names, readings, cases.patients)

    ends = lengths.reaches(gathering.lasts, readings.times.max(initial=0))
    starts = lengths.reaches(1 - gathering.firsts, 1 - readings.times.min(initial=1))
    spans = np.maximum(np.minimum(ends, 1) + np.minimum(starts, 1) - 1, 0)
    if cases.labels is None:
        _note_problems(name, spec, table, gathering, readings)
    else:
        _require_readings(name, spec, gathering, readings)
        kept = cases.labels.notna().any(axis=1).to_numpy()
        table.notes += _notes(name, spec, gathering, readings, kept, cases.patients)
        if spec.lengths == "match":
            readings = _of_like_lengths(name, readings, (starts, ends), cases, windows)

    if cases.labels is not None and not spec.trained:
        usual = _spans_of(readings, len(spans))[~windows.is_cut_short].dropna()
        shortest = np.floor(10 * np.quantile(usual, _SELDOM)) / 10 if len(usual) else 0
        trained = Trained(formats=gathering.formats, date_order=gathering.order or windows.order, shortest=shortest)
        spec = spec.model_copy(update={"trained": trained})
    fields = spec.from_readings(name, readings, spans).set_axis(table.cells.index)
    return Joined(spec, fields, pd.Series(windows.is_cut_short, table.cells.index))


def without_early_outcomes(name: str, rows: pd.DataFrame, too_early: pd.Series) -> tuple[pd.DataFrame, FlowStep]:
    """The labelled `rows` that can still be predicted when the window of input `name` ends, and the flow's step.

    Raises:
        InputError: if that leaves no row of some class.
    """
    is_early = too_early[rows.index]
    kept = rows[~is_early]
    if kept["label"].nunique() < min(rows["label"].nunique(), 2):
        raise InputError(
            f"Every case of one class has its `outcome_time` before the window of {name!r} ends, so nothing is left to "
            "predict. Shorten `window`. The time must be empty for a case without the outcome."
        )
    rule = f"Outcome before the window of {name} ends"
    return kept, FlowStep(rule, int(is_early.sum()), len(kept), rows["patient"][is_early].nunique())


def _lines(name: str, spec: TimedKind, cases: Cases) -> tuple[TimedKind, Iterable[Lines]]:
    """The input with its keys and columns found, and its lines. New patients may have none."""
    table = cases.table
    if cases.frame is not None and (column := carrying_column(cases.frame, name, spec)) is not None:
        cells = cases.frame[column].iloc[table.cells.index - 1]
        return spec, [carried_lines(name, spec, cells, table, cases.saving)]
    if cases.folder is None:
        return spec, []
    files = matching_tables(cases.folder, spec.table)
    keys = [key for key in cases.keys if key in table]
    lacking = [column for column in spec.keys or (() if keys else cases.keys) if column not in table]
    if files and not lacking:
        spec = with_found_columns(name, spec, files, cases.saving, keys, cases.reserved)
        return spec, file_lines(spec, files, table, cases.saving)
    if cases.labels is not None:
        raise InputError(f"`inputs.{name}.table` is {spec.table!r}, but {cases.folder} holds no such table.")
    title = Path(spec.table).name
    cause = (
        f"The table has no column {lacking[0]!r} to join {title} by"
        if files
        else f"There is no {title} beside the table"
    )
    table.notes.append(f"{cause}, so every patient lacks {name}.")
    return spec, []


def _require_few(name: str, spec: TimedKind) -> None:
    if len(spec.columns) > MAX_MEASUREMENTS:
        raise InputError(f"Input {name!r} has {len(spec.columns):,} measurements; the limit is {MAX_MEASUREMENTS}.")


def _with_named_measurements(
    name: str, spec: TimedKind, names: list[str], readings: Readings, patients: pd.Series
) -> tuple[TimedKind, Readings]:
    """With the `names` that fit its patterns. A model stores them, so a pattern takes none that few patients have."""
    owners = pd.factorize(patients)[0][readings.cases]
    sizes = pd.Series(owners).groupby(readings.measurements).nunique().reindex(range(len(names)), fill_value=0)
    offered = sorted(names[place] for place in sizes.index[sizes >= privacy.SMALLEST_GROUP])
    spellings = {names[place]: names[place] for place in range(len(spec.columns)) if sizes[place]}
    spec = spec.model_copy(update={"columns": matched_names(name, spec, offered, spellings)})
    _require_few(name, spec)
    if unseen := [column for column in spec.columns if not sizes[names.index(column)] and sizes.any()]:
        raise InputError(
            f"`inputs.{name}.columns` has {unseen[0]!r}, but no line of {spec.table} inside a window has a value with "
            f"that in {spec.names!r}."
        )
    places = pd.Index(spec.columns).get_indexer(pd.Index(names)).astype(np.int32)[readings.measurements]
    kept = replace(readings, measurements=places).take(places >= 0)
    return spec, kept.take(np.lexsort((kept.measurements, kept.cases)))


def _require_readings(name: str, spec: TimedKind, gathering: Gathering, readings: Readings) -> None:
    if len(readings.cases):
        return
    if np.isnan(gathering.windows.starts).all():
        raise InputError(f"No case has a time in {spec.anchor!r}, which places the window of {name!r}.")
    if not gathering.has_lines.any():
        raise InputError(
            f"No case has its {' and '.join(map(repr, spec.keys))} in {spec.table}: the join is empty. "
            f"Check `inputs.{name}.using`."
        )
    raise InputError(
        f"No reading of {name!r} lies in its case's window and before its outcome. Check `columns`, and `window` "
        f"with its `start` or `end`, which must count as {spec.time!r} does."
    )


def _spans_of(readings: Readings, count: int) -> pd.Series:
    """For each of `count` cases, the share of the window from its first reading to its last; NaN without any."""
    times = pd.Series(readings.times).groupby(readings.cases)
    return (times.max() - times.min()).reindex(range(count))


def _notes(
    name: str, spec: TimedKind, gathering: Gathering, readings: Readings, kept: np.ndarray, patients: pd.Series
) -> Iterator[str]:
    """What a report says of the labelled cases in the mask `kept`."""
    lacking = _spans_of(readings, len(kept)).isna().to_numpy()[kept]
    if lacking.any():
        yield f"For {privacy.rows_text(lacking, patients[kept])}, no reading of {name} lies in the window."
    if gathering.has_untimed:
        yield f"Lines of {name} without a time in {spec.time!r} were passed over."


def _note_problems(name: str, spec: TimedKind, table: CellTable, gathering: Gathering, readings: Readings) -> None:
    """Tell each new patient why they lack readings that they seem to have, or how their record is unusual."""
    windows = gathering.windows
    is_unplaced = np.isnan(windows.starts)
    spans = _spans_of(readings, len(is_unplaced)).to_numpy()
    is_outside = gathering.has_lines & ~is_unplaced & ~gathering.has_lines_inside
    is_short = (spans < (spec.trained.shortest if spec.trained else 0)) & ~windows.is_cut_short
    causes = {
        f"no time in {spec.anchor!r}, which places the window of {name}": gathering.has_lines & is_unplaced,
        f"lines of {name}, but none with a time inside the window": is_outside,
        f"a record of {name} that spans less of the window than nearly all in training": is_short,
        f"its outcome before the window of {name} ends, unlike all that the model learned from": windows.is_cut_short,
    }
    for cause, rows in causes.items():
        table.reject(pd.Series(rows, table.cells.index), cause)


def _of_like_lengths(
    name: str, readings: Readings, reaches: tuple[np.ndarray, np.ndarray], cases: Cases, windows: Windows
) -> Readings:
    """The readings that are left once the records of all classes start and stop alike.

    Args:
        reaches: how far each record goes towards the start of its window, and towards the end.
    """
    assert cases.labels is not None
    identities = pd.DataFrame({"patient": cases.patients, "start": windows.starts})
    ties = pd.util.hash_pandas_object(identities, index=False).to_numpy()
    starts, ends = (lengths.matched(reach, cases.labels, cases.patients, ties) for reach in reaches)
    is_cut = (readings.times > ends[readings.cases]) | (1 - readings.times > starts[readings.cases])
    if is_cut.any():
        cases.table.notes.append(
            f"The records of {name} span more of the window in one class than in another. So that no model can read "
            "the label from that, some were shortened until all classes have the same lengths."
        )
    return readings.take(~is_cut)
