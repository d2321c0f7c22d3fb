"""Take the tensors out of a model's arguments with their rows first, and put them back in the model's own form."""

from collections import Counter, UserDict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence, pad_sequence

from fusionlens.errors import InputError
from fusionlens.head.splitting.batches import NOT_INPUTS, Call, tensors_in


@dataclass(frozen=True)
class Slot:
    """The place of one argument, which `make` builds from the tensors with these names."""

    names: tuple[str, ...]
    make: Callable[..., Any]


@dataclass(frozen=True)
class Passenger:
    """Something with an entry for each row that is no input, such as the labels or file names."""

    entries: Any

    def take(self, rows: np.ndarray) -> Any:
        rows = rows % len(self.entries)
        return [self.entries[row] for row in rows] if isinstance(self.entries, tuple | list) else self.entries[rows]


class TensorReader:
    """Takes the tensors out of a call's arguments, and leaves slots. `Feeding` describes the options."""

    def __init__(self, call: Call, columns: Mapping[str, Mapping[str, int]], time_first: Container[str] | None) -> None:
        self.call = call
        self.columns = columns
        self.settled_time_first = time_first
        self.rows = count_rows(call)
        self.tensors: dict[str, Tensor] = {}
        self.time_first: set[str] = set()
        self.lengths_of: dict[str, str] = {}

    def read(self, name: str, value: Any, outer: str = "") -> Any:
        """The template of `value`. `outer` names what holds it, and tells apart two tensors under the same key."""
        if name in self.tensors:
            name = f"{outer}.{name}"
        if name in NOT_INPUTS and value is not None and (value is self.call.y or value is self.call.patients):
            return Passenger(value)
        if isinstance(value, Tensor):
            return self._tensor(name, value)
        if isinstance(value, PackedSequence):
            return self._sequences(name, *pad_packed_sequence(value, batch_first=True), _packed)
        if isinstance(value, Mapping):
            return _like(value, [self.read(str(key), item, name) for key, item in value.items()])
        if isinstance(value, np.ndarray) and value.shape[:1] == (self.rows,):
            is_numbers = value.dtype.kind in "biuf"
            return self._slot({name: torch.tensor(value)}, _array) if is_numbers else Passenger(value)
        if not isinstance(value, tuple | list):
            return value
        if len(value) == self.rows:
            if all(isinstance(item, Real) for item in value):
                return self._slot({name: torch.tensor(value)}, Tensor.tolist)
            if not tensors_in(value):
                return Passenger(value)
            if _are_sequences(value):
                lengths = torch.tensor([len(item) for item in value])
                return self._sequences(name, pad_sequence(list(value), batch_first=True), lengths, _unpadded)
        names = getattr(value, "_fields", [f"{name}_{position + 1}" for position in range(len(value))])
        return _like(value, [self.read(key, item, name) for key, item in zip(names, value, strict=True)])

    def _tensor(self, name: str, value: Tensor) -> Any:
        rows_second = value.shape[1:2] == (self.rows,) and len(value) != self.rows
        if rows_second if self.settled_time_first is None else name in self.settled_time_first:
            self.time_first.add(name)
            return self._slot({name: value.transpose(0, 1)}, _rows_second)
        if value.shape[:1] != (self.rows,):
            return value  # the same for all rows
        widths = self.columns.get(name)
        if widths is None:
            return self._slot({name: value}, _same)
        if value.ndim < 2 or sum(widths.values()) != value.shape[-1]:
            raise InputError(
                f"In `inputs`, the widths within {name!r} add up to {sum(widths.values())}, but a row of it has shape "
                f"{tuple(value.shape[1:])}."
            )
        return self._slot(dict(zip(widths, value.split(list(widths.values()), -1), strict=True)), _side_by_side)

    def _sequences(self, name: str, padded: Tensor, lengths: Tensor, make: Callable[..., Any]) -> Slot:
        self.lengths_of[f"{name}.lengths"] = name
        return self._slot({name: padded, f"{name}.lengths": lengths}, make)

    def _slot(self, tensors: dict[str, Tensor], make: Callable[..., Any]) -> Slot:
        if repeated := tensors.keys() & self.tensors.keys():
            raise InputError(f"Two of the model's inputs are named {min(repeated)!r}.")
        self.tensors |= tensors
        return Slot(tuple(tensors), make)


def count_rows(call: Call) -> int:
    """The number of labels; without them, the commonest length of the tensors."""
    if isinstance(call.y, tuple | list) or getattr(call.y, "ndim", 0) > 0:
        return len(call.y)
    lengths: Counter[int] = Counter()

    def count(part: Any) -> None:
        if isinstance(part, PackedSequence):
            lengths[int(part.batch_sizes[0])] += 1
        elif isinstance(part, Tensor) and part.ndim:
            lengths[len(part)] += 1

    rebuilt((call.args, call.kwargs), count)
    return max(lengths, key=lengths.__getitem__, default=0)


def _are_sequences(items: Sequence[Any]) -> bool:
    """Whether a list with as many items as there are rows holds a sequence for each row, and not several arguments."""
    if not all(isinstance(item, Tensor) and item.ndim for item in items):
        return False
    return len({item.shape[1:] for item in items}) == 1 and any(len(item) != len(items) for item in items)


def rebuilt(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value` with `change` applied to whatever its dictionaries, tuples and lists hold."""
    if isinstance(value, Mapping):
        return _like(value, [rebuilt(item, change) for item in value.values()])
    if isinstance(value, tuple | list) and not isinstance(value, PackedSequence):
        return _like(value, [rebuilt(item, change) for item in value])
    return change(value)


def _like(container: Any, items: list[Any]) -> Any:
    """A container of the same kind, with other items."""
    if isinstance(container, Mapping):
        entries = dict(zip(container, items, strict=True))
        return type(container)(entries) if isinstance(container, UserDict) else entries  # a tokenizer's output
    if hasattr(container, "_make"):  # a named tuple
        return container._make(items)
    return items if isinstance(container, list) else tuple(items)


def _same(tensor: Tensor) -> Tensor:
    return tensor


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()


def _rows_second(tensor: Tensor) -> Tensor:
    return tensor.transpose(0, 1).contiguous()


def _side_by_side(*tensors: Tensor) -> Tensor:
    return torch.cat(tensors, -1)


def _packed(padded: Tensor, lengths: Tensor) -> PackedSequence:
    return pack_padded_sequence(padded, lengths.cpu(), batch_first=True, enforce_sorted=False)


def _unpadded(padded: Tensor, lengths: Tensor) -> list[Tensor]:
    return [sequence[:length] for sequence, length in zip(padded, lengths.tolist(), strict=True)]
