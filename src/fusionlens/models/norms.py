"""The norms of a model's inputs, and the rows that they are fitted on and applied to."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from fusionlens.inputs import FileKind
from fusionlens.inputs.file_groups import Arrays
from fusionlens.inputs.norms import Norm, Observed
from fusionlens.inputs.norms.features import MOST_FEATURES, evenly_chosen
from fusionlens.inputs.norms.norm import ENCODER
from fusionlens.models.encoded import EncodedCohort
from fusionlens.models.model import Model
from fusionlens.models.ordinary import rows_for_statistics
from fusionlens.storage import records

_MOST_ROWS = 50_000  # plenty for the value of one patient in a thousand

# Metadata of a stored field of norms, which comes after the field `fitted`, their model.
TYPED_BY_KINDS = records.typed_by(
    lambda fields: {name: spec.norm_type for name, spec in fields["fitted"].inputs.items()}
)


def fit_norms(model: Model, encoded: EncodedCohort) -> dict[str, Norm]:
    """By input, what is usual among the training and validation rows of `encoded`."""
    positions = np.flatnonzero(encoded.table["split"] != "test")
    if len(positions) > _MOST_ROWS:
        positions = np.sort(np.random.default_rng(0).choice(positions, _MOST_ROWS, replace=False))
    known = encoded.take(positions)
    ordinary = rows_for_statistics(known.table, model.inputs)
    inputs = list(observed_inputs(model, known))
    columns = max(sum(rows.numbers.shape[1] for rows in inputs), 1)
    return {rows.name: model.inputs[rows.name].norm_type.fit(rows, ordinary, columns) for rows in inputs}


def observed_inputs(model: Model, encoded: EncodedCohort) -> Iterator[Observed]:
    """Each input of the rows that `model` encoded, as its kind describes it."""
    table = encoded.table
    patients = pd.factorize(table["patient"])[0]
    for (name, spec), absent in zip(model.inputs.items(), encoded.missing.T, strict=True):
        rows = Observed(name, table, patients, absent, spec.measurements(name, table), spec.groups(name, table))
        if isinstance(spec, FileKind):
            rows = replace(rows, views=_views(model, encoded, rows), noun=spec.noun)
        yield rows


def _views(model: Model, encoded: EncodedCohort, rows: Observed) -> dict[str, Arrays]:
    """Where an encoder cannot be looked into, as in an ONNX file, its last features stand in for a middle stage's."""
    views = encoded.views.get(rows.name, {})
    if any(view.startswith(ENCODER) for view in views):
        return views
    columns = encoded.z[:, model.layout.slices[rows.name]]
    columns = columns[:, evenly_chosen(columns.shape[1], MOST_FEATURES)]
    return {f"{ENCODER}fusion layer": np.where(rows.absent[:, None], np.nan, columns)} | views
