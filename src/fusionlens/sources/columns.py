"""Which columns of a user's table hold the inputs, and their values."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from fusionlens.inputs import Input
from fusionlens.sources.table_files import CellTable


def input_columns(inputs: Mapping[str, Input], *, labelled: bool) -> dict[str, list[str]]:
    """Each column to read, with the other names that it may have. Those of new patients may be named as the inputs."""
    columns: dict[str, list[str]] = defaultdict(list)
    for name, spec in inputs.items():
        for column, other_names in spec.source_columns(name).items():
            columns[column] += other_names
        if not labelled:
            for column, own_name in spec.own_names(name).items():
                columns[column].append(own_name)
    return dict(columns)


def read_inputs(table: CellTable, inputs: Mapping[str, Input], folder: Path) -> dict[str, pd.Series]:
    """Each input's `fields`. A column that `table` lacks is absent in every row. Paths start from `folder`."""
    for column in input_columns(inputs, labelled=True):
        if column not in table:
            table.cells[column] = np.nan
    return {field: values for name, spec in inputs.items() for field, values in spec.read(name, table, folder).items()}
