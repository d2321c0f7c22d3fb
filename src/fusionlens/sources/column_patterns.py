"""Match the patterns in inputs' `columns` with the names in a user's table."""

from collections.abc import Collection, Mapping

from fusionlens.errors import InputError
from fusionlens.inputs import Input, path_inputs, table_inputs
from fusionlens.inputs.many_columns import ColumnList
from fusionlens.inputs.wildcards import fitting
from fusionlens.sources.case_files import CaseTable, Saving
from fusionlens.sources.columns import input_columns
from fusionlens.sources.score_columns import ScoreColumn
from fusionlens.sources.table_files.header import ColumnNames
from fusionlens.spelling import some_names


def with_matched_columns(
    inputs: Mapping[str, Input], cases: CaseTable, saving: Saving, reserved: Collection[str | None], *, labelled: bool
) -> Mapping[str, Input]:
    """The inputs with each pattern replaced by the columns that it fits, in the table's order.

    An entry that is a column's own name is no pattern. The result is stored with a model, so later tables are read
    by the same columns.

    Args:
        reserved: columns that no pattern takes, such as the label. Nor does one take a join's key, a part of a path
            or a model's predictions.
        labelled: if not, these are new patients, who may lack any column.

    Raises:
        InputError: if a pattern fits no column, or one that another input takes.
    """
    with_patterns = {name: spec for name, spec in inputs.items() if isinstance(spec, ColumnList) and spec.patterns}
    if not with_patterns:
        return inputs
    kept_out = [column for column in reserved if column]
    kept_out += [key for join, _ in cases.joins for key in (*join.keys, *join.keys.values())]
    kept_out += input_columns(path_inputs(inputs), labelled=True)
    scores = {name: spec for name, spec in inputs.items() if isinstance(spec, ScoreColumn)}
    kept_out += input_columns({name: spec for name, spec in scores.items() if spec.scale}, labelled=True)
    aliases = input_columns(inputs, labelled=True)
    header = cases.column_names(saving, [*kept_out, *aliases], aliases)
    barred = {header.spellings.get(column) for column in kept_out}
    free = [column for column in header.names if column not in barred]

    takers = {
        header.spellings[column]: name
        for name, spec in table_inputs(inputs).items()
        for column in spec.source_columns(name)
        if column in header.spellings and name not in scores  # a score to compare with may be an input too
    }
    matched = dict(inputs)
    for name, spec in with_patterns.items():
        patterns = set(spec.patterns) - header.spellings.keys()
        listed = {header.spellings.get(entry) for entry in spec.columns}
        columns = []
        for entry in spec.columns:
            found = fitting(entry, free) if entry in patterns else []
            if entry in patterns and labelled and not found:
                raise _no_match(name, entry, header)
            for column in found:
                if column not in listed and takers.setdefault(column, name) != name:
                    raise InputError(
                        f"The pattern {entry!r} of input {name!r} fits the column {column!r}, which input "
                        f"{takers[column]!r} takes too. Narrow the pattern, or remove one of the two."
                    )
            columns += [column for column in found if column not in listed] if found else [entry]
        matched[name] = spec.with_columns(columns)
    return matched


def _no_match(name: str, pattern: str, header: ColumnNames) -> InputError:
    start = f"`inputs.{name}.columns` has {pattern!r}, which"
    if barred := fitting(pattern, header.names):
        return InputError(
            f"{start} fits only {some_names(barred)}. A pattern never takes the label, the patient, the id, the date, "
            "the split, a join's key or a part of a path."
        )
    # One match proves no header: in a file without any, a patient's label may be spelt like its column.
    shown = f" Its columns are {some_names(header.names)}." if len(header.spellings) > 1 else ""
    return InputError(f"{start} is no column of {header.path} and fits none.{shown}")
