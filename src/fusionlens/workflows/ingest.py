"""From a study to its cohort: the steps that every kind of source shares."""

from collections.abc import Iterable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

import pandas as pd

from fusionlens.cohort import Cohort, SourceRows
from fusionlens.cohort.assembly import check_rows
from fusionlens.cohort.dated_splits import without_mixed_periods
from fusionlens.cohort.splits import assign_splits
from fusionlens.cohort.suspects import likely_codes
from fusionlens.errors import InputError
from fusionlens.inputs import CellKind, Input
from fusionlens.sources.decoding import decoded_cohort
from fusionlens.sources.score_columns import with_score_columns, without_score_columns
from fusionlens.study import Study

SOURCES = {
    "synthetic": "fusionlens.simulation.known_importance",
    "table": "fusionlens.sources.table",
    "mimic_cxr": "fusionlens.sources.mimic_cxr",
    "breast": "fusionlens.sources.breast",
    "icu": "fusionlens.workflows.icu_source",
    "coronary": "fusionlens.simulation.coronary",
}


class Source(Protocol):
    """What the module of each kind of source offers."""

    def files(self, study: Study) -> Iterable[Path]:
        """The files or folders whose sizes and times tell whether `index` would change. Quick."""

    def index(
        self, study: Study, work: Path, *, labelled: bool = True, frame: pd.DataFrame | None = None
    ) -> SourceRows:
        """Read `study.source`; or `frame`, in place of its table, with paths that start from `study.source`.

        `work` is a folder that outlives the run, for results that are costly to make again. New patients are
        read with `labelled=False`: no label is needed, any input may be absent, and a fault in one row goes to
        that row's `problem` and does not stop the others.
        """


def source_of(study: Study) -> Source:
    """The module that reads the study's kind of source."""
    if study.data.kind not in SOURCES:
        raise InputError(f"Unknown `data.kind` {study.data.kind!r}. The kinds are: {', '.join(SOURCES)}.")
    if study.source is not None and not study.source.exists():
        raise InputError(f"The source {study.source} does not exist.")
    return cast(Source, import_module(SOURCES[study.data.kind]))


def read_index(
    study: Study, work: Path, *, labelled: bool = True, frame: pd.DataFrame | None = None, training: bool = True
) -> SourceRows:
    """Read and check the study's rows, without decoding any image.

    Args:
        work: a folder in which the source may keep results that are costly to make again.
        labelled: if not, these are new patients. They need no label, and a fault stays with its row.
        frame: rows to read in place of the source's table.
        training: whether labelled rows are for a new model, and so settle how it reads all later ones.

    Returns:
        The rows. Their `table` has `id`, `patient`, `label` and a column for each input.

    Raises:
        InputError: if the source or its settings are wrong.

    Example:
        >>> from fusionlens.study.loading import load_study
        >>> study = load_study("sepsis", {"data": {"simulated_stays": 100}})
        >>> len(read_index(study, Path("work")).table)
        100
    """
    whole = with_score_columns(study, against=labelled and training)
    rows = without_score_columns(source_of(study).index(whole, work, labelled=labelled, frame=frame), study)
    rows = check_rows(replace(rows, subgroups=study.subgroups))
    if rows.reading is None and (coded := [name for name, spec in rows.inputs.items() if spec.absent_codes]):
        raise InputError(f"`inputs.{coded[0]}.absent` is for a table of your own, and this source is not one.")
    rows = replace(rows, notes=(*rows.notes, *likely_codes(rows.table, rows.inputs).values()))
    if not (labelled and training):
        return rows
    if study.data.kind == "table" and study.model is None:
        _require_every_input(rows)
    return replace(rows, inputs={name: _settled(name, spec, rows, work) for name, spec in rows.inputs.items()})


def build_cohort(study: Study, work: Path, *, labelled: bool = True) -> Cohort:
    """Read the study's rows, decode their images, and split the patients as a pipeline's first run does.

    Args:
        work: a folder for the decoded images, which must outlive the cohort. Nothing else is stored.
        labelled: if not, these are new patients, who get no split.

    Returns:
        The cohort, with its `table` and `pixels`.

    Raises:
        InputError: if the source or its settings are wrong, or an image cannot be read.

    Example:
        >>> from fusionlens.study.loading import load_study
        >>> study = load_study("sepsis", {"data": {"simulated_stays": 100}})
        >>> len(build_cohort(study, Path("work")).rows_of("test"))
        20
    """
    rows = read_index(study, work, labelled=labelled)
    if not labelled:
        return decoded_cohort(rows, work / "images")
    cohort = decoded_cohort(rows, work / "images", assign_splits(rows.table, study.split, 0))
    return without_mixed_periods(cohort, study.split)


def _require_every_input(rows: SourceRows) -> None:
    """A model would learn nothing of an input that no row has, and its audit would say that losing it costs nothing."""
    for name, spec in rows.inputs.items():
        if rows.table[spec.fields(name)].isna().all(axis=None):
            raise InputError(
                f"Input {name!r} is empty in every row that has a label. If it stands on other rows of the same "
                "patients, as in an export of REDCap's repeating forms, list it under `data.per_patient`. Otherwise "
                "remove it from the study."
            )


def _settled(name: str, spec: Input, rows: SourceRows, work: Path) -> Input:
    """The input as it will read all later patients."""
    if isinstance(spec, CellKind) and rows.reading:
        formats = {field: rows.reading.formats[field] for field in spec.fields(name) if field in rows.reading.formats}
        spec = spec.model_copy(update={"formats": formats})
    return spec.settled(name, rows.table, work)
