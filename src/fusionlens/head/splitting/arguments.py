"""A model's arguments as named tensors whose first axis is the rows, whatever form the model wants them in."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fusionlens.errors import InputError
from fusionlens.head.modes import evaluation_mode, placement
from fusionlens.head.splitting.batches import LENGTHS_NAME, Call, forward_parameters
from fusionlens.head.splitting.slots import Passenger, Slot, TensorReader, count_rows, rebuilt

_TRIED_ROWS = 8


@dataclass(frozen=True)
class Feeding:
    """How the tensors of a model's batches make up its inputs. It is settled on the first batch.

    Attributes:
        columns: for an argument that holds several inputs side by side, their widths.
        time_first: the arguments whose second axis is the rows.
        input_of: each tensor's input, where that is not the tensor's own name.
        companions: the tensors that only describe a sequence, such as its lengths or its mask.
        shown: the inputs that are reported even if the model ignores them.
        one_by_one: whether batches have one row, so that the model may not be able to take more.
    """

    columns: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    time_first: frozenset[str] | None = None
    input_of: Mapping[str, str] = field(default_factory=dict)
    companions: frozenset[str] = frozenset()
    shown: tuple[str, ...] = ()
    one_by_one: bool = False

    def inputs(self, tensors: Sequence[str]) -> dict[str, list[str]]:
        """The names of these tensors, by input."""
        members: dict[str, list[str]] = {}
        for name in tensors:
            members.setdefault(self.input_of.get(name, name), []).append(name)
        return members


@dataclass(frozen=True)
class Arguments:
    """One batch.

    Attributes:
        tensors: by name, with the rows first. A packed sequence is a padded tensor and its lengths.
        template: the positional and keyword arguments, with slots for those tensors.
        time_first: the tensors that the model takes with the rows second.
        lengths_of: for each packed sequence's lengths, that sequence.
        one_by_one: as in `Feeding`.
    """

    tensors: dict[str, Tensor]
    template: tuple[tuple[Any, ...], dict[str, Any]]
    time_first: frozenset[str] = frozenset()
    lengths_of: Mapping[str, str] = field(default_factory=dict)
    one_by_one: bool = False

    @classmethod
    def of(cls, model: nn.Module, call: Call, feeding: Feeding) -> "Arguments":
        """The arguments in `call`. Each tensor is named by its innermost key, or else by its parameter."""
        parameters, _ = forward_parameters(model)
        numbered = [f"input_{position + 1}" for position in range(len(parameters), len(call.args))]
        reader = TensorReader(call, feeding.columns, feeding.time_first)
        args = tuple(reader.read(name, value) for name, value in zip(parameters + numbered, call.args, strict=False))
        kwargs = {name: reader.read(name, value) for name, value in call.kwargs.items()}
        if not reader.tensors:
            raise InputError("A batch holds no tensor for the model. Say how to read it with `unpack=`.")
        return cls(reader.tensors, (args, kwargs), frozenset(reader.time_first), reader.lengths_of, feeding.one_by_one)

    @classmethod
    def first_of(cls, model: nn.Module, calls: Sequence[Call], feeding: Feeding) -> "Arguments":
        """The first of these batches, with the rows of those others that have the same shapes."""
        first, *others = (cls.of(model, call, feeding) for call in calls)
        alike = [first, *(batch for batch in others if batch._shapes == first._shapes)]
        if len(alike) == 1:
            return first
        joined = first.with_tensors({name: torch.cat([one.tensors[name] for one in alike]) for name in first.tensors})
        lengths = [one for name, one in joined.tensors.items() if LENGTHS_NAME.search(name) and one.ndim == 1]
        return joined.take(lengths[0].argsort(descending=True).cpu()) if lengths else joined

    @property
    def _shapes(self) -> dict[str, torch.Size]:
        return {name: tensor.shape[1:] for name, tensor in self.tensors.items()}

    def __len__(self) -> int:
        return len(next(iter(self.tensors.values())))

    def take(self, rows: Any) -> "Arguments":
        """The rows at these positions."""
        rows = np.asarray(rows)
        tensors = {name: tensor[torch.as_tensor(rows)] for name, tensor in self.tensors.items()}
        template = rebuilt(self.template, lambda x: Passenger(x.take(rows)) if isinstance(x, Passenger) else x)
        return replace(self, tensors=tensors, template=template)

    def with_tensors(self, changed: Mapping[str, Tensor]) -> "Arguments":
        return replace(self, tensors=self.tensors | dict(changed))

    def with_other_passengers(self) -> "Arguments | None":
        """These tensors with each row's labels, texts and the like taken from another row; None if there are none."""
        passengers = []

        def moved(part: Any) -> Any:
            if not isinstance(part, Passenger):
                return part
            passengers.append(part)
            return Passenger(part.take(np.arange(len(self)) + 1))

        template = rebuilt(self.template, moved)
        return replace(self, template=template) if passengers else None

    def examples(self, more: int = 0) -> "Arguments":
        """The rows at `example_rows`."""
        return self.take(self.example_rows(more))

    def example_rows(self, more: int = 0) -> np.ndarray:
        """Three rows or a few more, in their order, to try a model on. They span each tensor of whole numbers.

        A model may count on its batch's longest sequence, and on the sequences being sorted by length.
        """
        sums = [one.reshape(len(one), -1).sum(1) for one in self.tensors.values() if not one.is_floating_point()]
        rows = sorted({int(extreme) for total in sums for extreme in (total.argmax(), total.argmin())})
        count = max(3, len(rows)) + more
        rows += [row for row in range(len(self)) if row not in rows]
        return np.sort(np.resize(rows, count))

    def placed(self, model: nn.Module) -> "Arguments":
        """A copy on the model's device. A model may work in place."""
        device, _ = placement([model]) or (torch.device("cpu"), None)

        def moved(tensor: Tensor) -> Tensor:
            return tensor.to(device, dtype_on(device, tensor.dtype), copy=True)

        def moved_passenger(part: Any) -> Any:
            holds_tensor = isinstance(part, Passenger) and isinstance(part.entries, Tensor)
            return Passenger(moved(part.entries)) if holds_tensor else moved(part) if isinstance(part, Tensor) else part

        tensors = {name: moved(tensor) for name, tensor in self.tensors.items()}
        return replace(self, tensors=tensors, template=rebuilt(self.template, moved_passenger))

    def predict(self, model: nn.Module, read: Callable[[Any, int], Tensor]) -> Tensor:
        """The model's prediction (rows, outputs), which `read` finds in what it returns for so many rows."""
        parts = [self.take([row]) for row in range(len(self))] if self.one_by_one else [self]
        return torch.cat([read(part.placed(model).run(model), len(part)) for part in parts])

    def run(self, model: nn.Module) -> Any:
        """What the model returns for these very tensors, as in evaluation mode."""

        def filled(part: Any) -> Any:
            if isinstance(part, Slot):
                return part.make(*(self.tensors[name] for name in part.names))
            return part.take(np.arange(len(self))) if isinstance(part, Passenger) else part

        with evaluation_mode([model]), torch.no_grad():
            args, kwargs = rebuilt(self.template, filled)
            return model(*args, **kwargs)


def first_calls(calls: Iterator[Call]) -> list[Call]:
    """The first batch; and the next few too, if it has too few rows to try a model on.

    Raises:
        InputError: if there is no batch.
    """
    first = next(calls, None)
    if first is None:
        raise InputError("`loader` gave no batch.")
    rows = count_rows(first)
    return [first, *islice(calls, _TRIED_ROWS // rows - 1 if 0 < rows < _TRIED_ROWS // 2 else 0)]


def dtype_on(device: torch.device, dtype: torch.dtype) -> torch.dtype:
    """The type that a batch's tensor takes on `device`: its own, except that Apple's MPS has no double precision.

    >>> dtype_on(torch.device("mps"), torch.float64), dtype_on(torch.device("cpu"), torch.float64)
    (torch.float32, torch.float64)
    """
    return torch.float32 if device.type == "mps" and dtype == torch.float64 else dtype
