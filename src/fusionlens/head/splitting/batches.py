"""How a data loader's batch is handed to a model."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from fusionlens.errors import InputError

LENGTHS_NAME = re.compile(r"(^|[._])(len|lens|length|lengths)\d*$", re.IGNORECASE)

_LABELS = ("label", "labels", "y", "target", "targets")
_PATIENTS = ("patient", "patients", "patient_id", "subject_id")
NOT_INPUTS = _LABELS + _PATIENTS  # keys of a batch


@dataclass(frozen=True)
class Call:
    """A model's arguments for one batch, and what else the batch says of its rows."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    y: Any = None
    patients: Any = None

    @classmethod
    def of(cls, model: nn.Module, batch: Any) -> "Call":
        """Read `(*inputs, y)`, `(inputs, y)`, `(inputs, y, patients)` or a dictionary, as `forward` asks."""
        if isinstance(batch, Mapping):
            return cls._of_dictionary(model, batch)
        parts = tuple(batch) if isinstance(batch, tuple | list) else (batch,)
        if isinstance(parts[0], Tensor | PackedSequence):
            return cls._of_flat_parts(model, parts)
        inputs = parts[0]
        y_and_patients = parts[1:3]
        if isinstance(inputs, Mapping):
            call = cls._of_dictionary(model, inputs)
            return cls(call.args, call.kwargs, *y_and_patients)
        names, _ = forward_parameters(model)
        args = (inputs,) if len(names) == 1 else tuple(inputs)
        return cls(args, {}, *y_and_patients)

    @classmethod
    def _of_dictionary(cls, model: nn.Module, batch: Mapping[Any, Any]) -> "Call":
        names, required = forward_parameters(model)
        y = _first_entry(batch, _LABELS)
        patients = _first_entry(batch, _PATIENTS)
        inputs = {key: value for key, value in batch.items() if key not in NOT_INPUTS}
        named_inputs = {name: inputs[name] for name in names if name in inputs}
        if named_inputs and all(name in inputs for name in names[:required]):
            return cls((), named_inputs, y, patients)
        if required > 1:
            raise InputError(f"The model takes {', '.join(names)}, but a batch holds {', '.join(map(str, batch))}.")
        if names:  # the model takes the whole dictionary
            return cls((dict(batch),), {}, y, patients)
        return cls((), inputs, y, patients)

    @classmethod
    def _of_flat_parts(cls, model: nn.Module, parts: tuple[Any, ...]) -> "Call":
        names, required = forward_parameters(model)
        count = _count_inputs(parts, names, required)
        if len(parts) < count:
            raise InputError(f"The model takes {', '.join(names)}, but a batch has {len(parts)} parts.")
        y = parts[count] if len(parts) > count else None
        return cls(parts[:count], {}, y)


def map_tensors(value: Any, change: Callable[[Tensor], Any]) -> Any:
    """`value` with `change` applied to each tensor in it, however deep in dictionaries, tuples and lists."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, Mapping):
        return {key: map_tensors(item, change) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [map_tensors(item, change) for item in value]
        if hasattr(value, "_make"):  # a named tuple
            return value._make(items)
        return items if isinstance(value, list) else tuple(items)
    return value


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors in `value`, however deep in dictionaries, tuples and lists."""
    tensors: list[Tensor] = []
    map_tensors(value, tensors.append)
    return tensors


def _first_entry(batch: Mapping[Any, Any], keys: tuple[str, ...]) -> Any:
    """The value under the first of `keys` that `batch` has, or None."""
    return next((batch[key] for key in keys if key in batch), None)


def _count_inputs(parts: tuple[Any, ...], names: list[str], required: int) -> int:
    """How many of a batch's parts are arguments. Optional parameters are filled up to the labels."""
    limit = min(len(names) or len(parts), len(parts) - 1)
    count = max(required, 1)
    while count < limit and not _could_be_labels(parts[count], names[count] if names else ""):
        count += 1
    if count < limit and any(isinstance(part, Tensor) for part in parts[count + 1 :]):
        raise InputError(f"Part {count + 1} of a batch could be an input or the labels. Say which with `unpack=`.")
    return count


def _could_be_labels(part: Any, parameter: str) -> bool:
    """Whether a part of a batch is no tensor or has one whole number a row, and is not plainly lengths."""
    if not isinstance(part, Tensor):
        return not isinstance(part, PackedSequence)
    is_lengths = bool(LENGTHS_NAME.search(parameter)) and bool(part.min() > 0)
    return part[0].numel() == 1 and bool((part == part.long()).all()) and not is_lengths


def forward_parameters(model: nn.Module) -> tuple[list[str], int]:
    """The named parameters of `forward`, and how many of them have no default."""
    if isinstance(model, torch.jit.ScriptModule):
        arguments = cast(Any, model.forward).schema.arguments[1:]
        return [argument.name for argument in arguments], sum(not one.has_default_value() for one in arguments)
    parameters = inspect.signature(model.forward).parameters.values()
    starred = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    named = [parameter for parameter in parameters if parameter.kind not in starred]
    required = sum(parameter.default is parameter.empty for parameter in named)
    return [parameter.name for parameter in named], required
