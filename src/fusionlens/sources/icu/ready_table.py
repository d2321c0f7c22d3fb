"""A table that already has a row a stay and a column a feature."""

import numpy as np

from fusionlens.errors import InputError
from fusionlens.inputs import Input
from fusionlens.sources.case_files import CaseTable
from fusionlens.sources.icu.stays import IcuSettings, Stays
from fusionlens.sources.table import TableSettings, read_cases
from fusionlens.sources.table_files import read_table
from fusionlens.study import Study


def read_ready_table(cases: CaseTable, study: Study, settings: IcuSettings, *, labelled: bool = True) -> Stays:
    """A range is read from `heart_rate_min` and `heart_rate_max`, or one value for both ends from `heart_rate`."""
    spellings = {
        field: (field, field.replace(".", "_"), *spec.column_names(name))
        for name, spec in study.inputs.items()
        for field in spec.fields(name)
    }
    names = dict.fromkeys(("id", *study.subgroups, *(column for some in spellings.values() for column in some)))
    header = read_table(cases.table, [], optional=names, sheet=settings.sheet, encoding=settings.encoding, strict=False)

    # Each field is read as an input of its own.
    single_inputs: dict[str, Input] = {}
    empty_fields = []
    for name, spec in study.inputs.items():
        columns = {field: [column for column in spellings[field] if column in header] for field in spec.fields(name)}
        if not any(columns.values()):
            continue
        for field, candidates in columns.items():
            if candidates:
                single_inputs[field] = spec.model_copy(update={"column": candidates[0], "columns": ()})
            else:
                empty_fields.append(field)
    if not single_inputs:
        raise InputError(f"{header.path} has a column for none of the inputs: {', '.join(study.inputs)}.")

    subgroups = [name for name in study.subgroups if name in header and name not in study.inputs]
    rows = read_cases(cases, TableSettings.plain(settings), single_inputs, subgroups, labelled=labelled)
    return Stays(rows.table.assign(**dict.fromkeys(empty_fields, np.nan)), rows.flow, rows.notes, rows.reading)
