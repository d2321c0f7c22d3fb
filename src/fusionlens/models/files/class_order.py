"""Which of a model's outputs is which of a study's classes."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from fusionlens.errors import InputError
from fusionlens.sources.labels import Label
from fusionlens.sources.table_files import CellTable
from fusionlens.spelling import fold
from fusionlens.stats.estimates import area_under_roc
from fusionlens.study import Study
from fusionlens.study.loading import checked


def class_order(
    labels: Sequence[Any],
    stated: Sequence[str],
    classes: Sequence[str],
    study: Study,
    scores: np.ndarray,
    y: np.ndarray,
) -> tuple[int, ...]:
    """For each of the study's `classes`, the position of the model's output for it.

    Args:
        labels: what the model's file calls its outputs; empty if it only counts them.
        stated: what `model.classes` calls them; empty if it is not set.
        scores, y: with two classes, the model's score for its second on some training rows (rows, 1); their classes.

    Raises:
        InputError: if names do not match, or nothing shows what the model's counting from 0 means.
    """
    counted = list(range(len(classes)))
    only_counts = not labels or list(labels) == counted
    own = _positions(list(map(str, labels or counted)), classes, study, by_name=not only_counts)
    example = f"such as `classes: [{', '.join(classes)}]` if they are in the study's order"
    if stated:
        order = _positions(stated, classes, study, by_name=True)
        if order is None:
            raise InputError(f"`model.classes` must name each of the study's classes once, {example}.")
        if own not in (None, order) and not only_counts:
            raise InputError(f"`model.classes` contradicts the model's own order: {', '.join(map(str, labels))}.")
        return order
    if own is not None and (not only_counts or list(own) == counted):
        return own
    if only_counts and len(classes) == 2 and own is None and area_under_roc(scores, y, np.arange(len(y))).low > 0.5:
        return 0, 1
    known = "does not name its classes" if only_counts else f"calls its classes {', '.join(map(str, labels))}"
    raise InputError(
        f"The model {known}, so it is not known which output is which class. List the study's classes in the order of "
        f"the model's outputs under `model`, {example}."
    )


def _positions(names: Sequence[str], classes: Sequence[str], study: Study, *, by_name: bool) -> tuple[int, ...] | None:
    """Where each class stands among `names`, which are values of the label's column or else the classes' names."""
    readings = [_as_labels(names, study)]
    if by_name:
        known = {fold(name): position for position, name in enumerate(classes)}
        readings.append([known.get(fold(name), -1) for name in names])
    for reading in readings:
        if sorted(reading) == list(range(len(classes))):
            return tuple(np.argsort(reading).tolist())
    return None


def _as_labels(names: Sequence[str], study: Study) -> list[int]:
    """The class that the study would give a row with each of `names` for its label; -1 for none."""
    with suppress(InputError):
        label = checked(Label, (study.data.model_extra or {}).get("label", {}), "`data.label`")
        cells = CellTable(pd.DataFrame({label.column: names}, dtype="str"), "the model", keep_empty_rows=True)
        label = label.model_copy(update={"allow_unused": True})  # a model has one name for a class of several values
        return label.read(cells).fillna(-1).astype(int).tolist()
    return [-1] * len(names)
