"""What a loader's first rows settle, or show to be wrong, before all are encoded."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor, nn

from fusionlens.errors import InputError
from fusionlens.head.layout import Layout
from fusionlens.head.outputs import (
    Output,
    Select,
    labels_for,
    prediction_in,
    settled_output,
)
from fusionlens.head.rows import as_array
from fusionlens.head.splitting.arguments import Arguments, Feeding
from fusionlens.head.splitting.batches import Call, forward_parameters
from fusionlens.head.splitting.companions import settle_feeding
from fusionlens.head.splitting.endings import Ending
from fusionlens.head.splitting.mismatch import is_argument_mismatch
from fusionlens.head.splitting.reproduction import check_passengers
from fusionlens.head.splitting.slots import count_rows

Inputs = Mapping[str, int] | Mapping[str, Mapping[str, int] | Sequence[str]]


def read_first_batches(
    model: nn.Module,
    calls: list[Call],
    inputs: Inputs | None,
    select: Select,
    target: int | None,
    output: Output | None,
) -> tuple[dict[str, Any] | None, Feeding, Ending]:
    """The widths at the cut, if `inputs` gives any; how tensors make up the inputs; and how the model ends."""
    if not isinstance(inputs, Mapping | None):
        raise InputError("`inputs` must map each input's name to its width, such as {'xray': 10, 'age': 1}.")
    entries: dict[str, Any] = dict(inputs or {})
    columns = {name: entry for name, entry in entries.items() if isinstance(entry, Mapping)}
    groups = {name: list(entry) for name, entry in entries.items() if isinstance(entry, tuple | list)}
    groups |= {name: [entry] for name, entry in entries.items() if isinstance(entry, str)}
    widths = {name: entry for name, entry in entries.items() if name not in columns | groups}
    if widths and len(widths) < len(entries):
        raise InputError("`inputs` gives either every input's width at the cut, or divides and joins arguments.")
    for within in columns.values():
        Layout.of(within, wide=True)
    feeding = Feeding(columns, one_by_one=all(count_rows(call) == 1 for call in calls))
    batch = Arguments.first_of(model, calls, feeding)
    if unknown := [name for name, within in columns.items() if not within.keys() <= batch.tensors.keys()]:
        raise InputError(f"`inputs` divides {unknown[0]!r}, but a batch has only: {', '.join(batch.tensors)}.")
    refusal = f"The model cannot be run on the loader's first batch, read as {', '.join(batch.tensors)} ({{cause}})."
    with blaming_the_batch(f"{refusal} Say how to read a batch with `unpack=`."):
        ending = Ending.of(model, batch, select, target)

    def predict(rows: Arguments) -> Tensor:
        return rows.predict(model, partial(prediction_in, select=ending.select, target=target))

    # What a few rows show is refused now, and not after all have been encoded.
    if ending.is_probability:
        settled_output(output, as_array(predict(batch.examples())), ends_in_probability=True)
    if calls[0].y is not None:
        labels_for(as_array(calls[0].y), target)
    check_passengers(predict, batch, ending.precision)
    feeding = settle_feeding(batch, feeding, groups, predict)
    declared = {*forward_parameters(model)[0], *(name for within in columns.values() for name in within)}
    shown = () if widths else tuple(feeding.input_of[name] for name in batch.tensors if name in declared)
    return widths or None, replace(feeding, shown=shown), ending


@contextmanager
def blaming_the_batch(message: str) -> Iterator[None]:
    """Refuse arguments that do not suit the model with `message`, in which the model's error replaces "{cause}"."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the user's code may raise anything
        if not is_argument_mismatch(error):
            raise
        raise InputError(message.replace("{cause}", f"{type(error).__name__}: {error}")) from error
