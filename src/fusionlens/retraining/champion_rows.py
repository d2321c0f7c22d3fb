"""A challenger's rows as the model in use would get them: without its own inputs, any challenger might beat it."""

from dataclasses import replace
from pathlib import Path

from fusionlens.cohort import Cohort, SourceRows
from fusionlens.errors import InputError
from fusionlens.inputs import Input, file_inputs, table_inputs
from fusionlens.report.wording import listed
from fusionlens.sources.decoding import decoded_cohort
from fusionlens.study import Study
from fusionlens.workflows.ingest import read_index


def as_champion_reads(
    cohort: Cohort, study: Study, inputs: dict[str, Input], work: Path
) -> tuple[Cohort, tuple[str, ...]]:
    """The rows of `cohort` with the champion's `inputs`, and notes for the report.

    Inputs that `study` has dropped or changed are read from its source again, and decoded into `work`.

    Raises:
        InputError: if the source cannot give the champion inputs of the shape that it takes.
    """
    changed = {name: spec for name, spec in inputs.items() if not _read_alike(spec, cohort.inputs.get(name))}
    if not changed:
        return _only(cohort, inputs), ()
    # The cohort's inputs have their patterns matched. A pattern could clash with the champion's columns.
    study = study.model_copy(update={"inputs": study.inputs | table_inputs(cohort.inputs)})
    try:
        rows = _read_again(study, changed, work)
    except InputError:
        # A column that was renamed or dropped is no obstacle, but an input of another shape is.
        still_there = changed.keys() & cohort.inputs.keys()
        if any(changed[name].shape_of_values() != cohort.inputs[name].shape_of_values() for name in still_there):
            raise
        gone = f"The source no longer has all of {listed(changed)} where the model in use read them."
        return _only(cohort, inputs), (f"{gone} It is judged on what the study reads now.",)

    table = rows.table.set_index("id").reindex(cohort.table["id"]).reset_index()
    if table["patient"].tolist() != cohort.table["patient"].tolist():
        raise InputError("With its inputs, the source gives other rows.")
    wanted = {name: rows.inputs[name] for name in inputs if name in rows.inputs}
    rows = replace(rows, table=table, inputs=_keeping_copies(wanted))
    return decoded_cohort(rows, work / "images"), ()


def _read_again(study: Study, changed: dict[str, Input], work: Path) -> SourceRows:
    """The study's rows with the `changed` inputs. Files that have moved are sought where the study now has them."""

    def rows_with(inputs: dict[str, Input]) -> SourceRows:
        return read_index(study.model_copy(update={"inputs": study.inputs | _keeping_copies(inputs)}), work)

    places = {name: spec.model_dump(include={"column", "path"}) for name, spec in file_inputs(study.inputs).items()}
    moved = {
        name: spec.model_copy(update=places[name]) for name, spec in file_inputs(changed).items() if name in places
    }
    try:
        return rows_with(changed)
    except InputError:
        if all(spec == changed[name] for name, spec in moved.items()):
            raise
        return rows_with(changed | moved)


def _keeping_copies(inputs: dict[str, Input]) -> dict[str, Input]:
    """The challenger's cohort has settled which rows stay."""
    return inputs | {name: spec.model_copy(update={"copies": "keep"}) for name, spec in file_inputs(inputs).items()}


def _read_alike(spec: Input, other: Input | None) -> bool:
    if other is None or spec.shape_of_values() != other.shape_of_values():
        return False
    return (spec.column, spec.absent_codes) == (other.column, other.absent_codes)


def _only(cohort: Cohort, inputs: dict[str, Input]) -> Cohort:
    return replace(cohort, pixels={name: pixels for name, pixels in cohort.pixels.items() if name in inputs})
