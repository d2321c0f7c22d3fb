"""How a data loader's batch is handed to a model."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from fusionlens.errors import InputError

_LABELS = ("label", "labels", "y", "target", "targets")
_PATIENTS = ("patient", "patients", "patient_id", "subject_id")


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
        names, required = _parameters(model)
        if isinstance(batch, Mapping):
            y, patients = (next((batch[key] for key in keys if key in batch), None) for keys in (_LABELS, _PATIENTS))
            inputs = {key: value for key, value in batch.items() if key not in _LABELS + _PATIENTS}
            if set(names[:required]) <= set(inputs) and set(names) & set(inputs):
                return cls((), {name: inputs[name] for name in names if name in inputs}, y, patients)
            if required > 1:
                raise InputError(f"The model takes {', '.join(names)}, but a batch holds {', '.join(map(str, batch))}.")
            return cls((dict(batch),), {}, y, patients) if names else cls((), inputs, y, patients)
        parts = tuple(batch) if isinstance(batch, tuple | list) else (batch,)
        if isinstance(parts[0], Tensor):
            count = _inputs_among(parts, required, len(names) or len(parts))
            if len(parts) < count:
                raise InputError(f"The model takes {', '.join(names)}, but a batch has {len(parts)} parts.")
            return cls(parts[:count], {}, parts[count] if len(parts) > count else None)
        inner = cls.of(model, parts[0]) if isinstance(parts[0], Mapping) else None
        args = inner.args if inner else (parts[0],) if len(names) == 1 else tuple(parts[0])
        return cls(args, inner.kwargs if inner else {}, *parts[1:3])

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Call":
        return replace(self, args=map_tensors(self.args, change), kwargs=map_tensors(self.kwargs, change))

    def tensors(self, model: nn.Module) -> dict[str, Tensor]:
        """Each tensor that the model is given, under its key or its parameter's name."""
        names = _parameters(model)[0]
        given = {names[at] if at < len(names) else f"input_{at + 1}": value for at, value in enumerate(self.args)}
        return dict(pair for name, value in (given | self.kwargs).items() for pair in _named(name, value))


def map_tensors(value: Any, change: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, Mapping):
        return {key: map_tensors(item, change) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [map_tensors(item, change) for item in value]
        return value._make(items) if hasattr(value, "_make") else items if isinstance(value, list) else tuple(items)
    return value


def tensors_in(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(value, found.append)
    return found


def model_output(out: Any) -> Tensor:
    """The predictions among what a model returns: its `logits`, or else its first tensor."""
    out = out.get("logits", out) if isinstance(out, Mapping) else getattr(out, "logits", out)
    if not (found := tensors_in(out)):
        raise InputError(f"The model returned a {type(out).__name__}, in which there is no tensor.")
    return found[0]


def _inputs_among(parts: tuple[Any, ...], required: int, most: int) -> int:
    """How many of a batch's parts are arguments. Optional parameters are filled up to the labels."""

    def like_labels(part: Any) -> bool:
        return not isinstance(part, Tensor) or (part[0].numel() == 1 and bool((part == part.long()).all()))

    count = max(required, 1)
    while count < min(most, len(parts) - 1) and not like_labels(parts[count]):
        count += 1
    if count < min(most, len(parts) - 1) and any(isinstance(part, Tensor) for part in parts[count + 1 :]):
        raise InputError(f"Part {count + 1} of a batch could be an input or the labels. Say which with `unpack=`.")
    return count


def _named(name: str, value: Any) -> list[tuple[str, Tensor]]:
    if isinstance(value, Mapping):
        return [pair for key, item in value.items() for pair in _named(str(key), item)]
    if isinstance(value, tuple | list):
        keys = getattr(value, "_fields", [f"{name}_{at + 1}" for at in range(len(value))])
        return [pair for key, item in zip(keys, value, strict=True) for pair in _named(key, item)]
    return [(name, value)] if isinstance(value, Tensor) else []


def _parameters(model: nn.Module) -> tuple[list[str], int]:
    """The named parameters of `forward`, and how many of them have no default."""
    parameters = inspect.signature(model.forward).parameters.values()
    named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    return [one.name for one in named], sum(one.default is one.empty for one in named)
