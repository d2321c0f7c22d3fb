"""The pooled rows of an audit, in the form that the questions on fairness take."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from fusionlens.fairness import Outcomes, Traits
from fusionlens.fairness.probes import FeatureBlock
from fusionlens.head import FeaturePredictor, Folds, WideHead
from fusionlens.inputs import Input
from fusionlens.missing.validation_rows import pooled_predictions

_MOST_FIELDS = 50  # of an input that is searched field by field. One with more is searched by its features
_WIDE_SUMMARY = 256  # columns, for an input of a wide model


def pooled_outcomes(folds: Folds) -> Outcomes:
    """Each pooled row's output and prediction, from a model and a threshold that were not fitted on it."""
    logits = folds.logits()
    return Outcomes(
        y=folds.rows.labels,
        predictions=pooled_predictions(folds, logits),
        scores=folds.comparable(logits),
        patients=folds.rows.patients,
        risks=expit(logits[:, 0].astype(np.float64)) if logits.shape[1] == 1 else None,
        widening=folds.widening,
    )


def pooled_traits(folds: Folds) -> Traits:
    """The pooled rows' subgroups, values, gaps and features.

    An input that `folds.values` lacks is taken as the model gets it: as a value if it is one column or a category.
    """
    layout = folds.predictor.layout
    missing = folds.rows.missing
    groups, values = (pd.DataFrame() if frame is None else frame for frame in (folds.groups, folds.values))
    absent = pd.DataFrame(missing, columns=list(layout.names))
    as_fed, features = {}, {}
    for name in Traits(groups, values, absent).unseen_inputs:
        parts = [_input_columns(model, rows.z, name) for model, rows in folds.by_model]
        present = ~absent[name].to_numpy()
        if parts[0] is None or not present.any():
            continue
        if all(part.shape[1] == 1 for part in parts):
            as_fed[name] = pd.Series(np.concatenate(parts)[:, 0]).infer_objects().where(present)
        elif name in layout.categorical:
            places = pd.Series(np.concatenate([part.argmax(axis=1) for part in parts]))
            as_fed[name] = ("its category " + places.astype("str")).where(present)
        else:
            positions = np.split(np.arange(len(present)), np.cumsum([len(part) for part in parts])[:-1])
            blocks = zip(positions, parts, strict=True)
            features[name] = [FeatureBlock(rows[present[rows]], part[present[rows]]) for rows, part in blocks]
    return Traits(groups, pd.DataFrame(dict(values.items()) | as_fed), absent, features)


def readable_values(inputs: dict[str, Input], table: pd.DataFrame) -> pd.DataFrame:
    """The inputs of a cohort's `table` as a person reads them: a column for each category and each measurement."""
    columns: dict[Any, pd.Series] = {}
    for name, spec in inputs.items():
        if not set(spec.fields(name)) <= set(table.columns):  # the source lacks it
            continue
        measurements = spec.measurements(name, table)
        if measurements.shape[1] <= _MOST_FIELDS:
            columns |= dict(measurements.items())
        if (groups := spec.groups(name, table)) is not None:
            columns[name] = groups.mask(spec.absent(name, table))
    return pd.DataFrame(columns, table.index)


def _input_columns(predictor: Any, z: np.ndarray, name: str) -> Any:
    """One input's columns (rows, columns); None where they are raw, as a black box's pixels are."""
    if isinstance(predictor, FeaturePredictor):
        return z[:, predictor.layout.slices[name]]
    if isinstance(predictor, WideHead):
        return predictor.summary(z, name, _WIDE_SUMMARY)
    is_scalar_field = name in (z.dtype.names or ()) and z[name][0:1].size == 1
    return z[name].reshape(-1, 1) if is_scalar_field else None
