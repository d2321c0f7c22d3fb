"""A table that already has a row a stay and a column a feature."""

from pathlib import Path

from fusionlens.errors import InputError
from fusionlens.sources.icu.stays import Stays
from fusionlens.sources.table import TableSettings, read_cases
from fusionlens.sources.table_files import read_table
from fusionlens.study import Input, NumberInput, Study


def read_ready_table(file: Path, study: Study, *, labelled: bool = True) -> Stays:
    """A range is read from `heart_rate_min` and `heart_rate_max`, or one value for both ends from `heart_rate`."""
    spellings = {
        field: (field, field.replace(".", "_"), spec.column or name)
        for name, spec in study.inputs.items()
        for field in spec.fields(name)
    }
    names = dict.fromkeys(("id", *study.subgroups, *(column for some in spellings.values() for column in some)))
    present = read_table(file, [], optional=names, strict=False)
    columns: dict[str, Input] = {}
    fields = []
    for name, spec in study.inputs.items():
        given = {f: column for f in spec.fields(name) for column in reversed(spellings[f]) if column in present}
        fields += spec.fields(name) if given else []
        for field, column in given.items():
            single = {"columns": ()} if isinstance(spec, NumberInput) else {}
            columns[field] = spec.model_copy(update={"column": column, **single})
    if not columns:
        raise InputError(f"{file} has a column for none of the inputs: {', '.join(study.inputs)}.")
    known = study.model_copy(update={"subgroups": tuple(name for name in study.subgroups if name in present)})
    found = read_cases(known, TableSettings(), columns, labelled=labelled)
    return Stays(found.table.assign(**{field: float("nan") for field in fields if field not in columns}), found.flow)
