"""Whether each input's columns at a cut depend on that input alone. It is tried: one thing is changed at a time."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from fusionlens.head.layout import Layout
from fusionlens.head.splitting.arguments import Arguments

Encode = Callable[[Arguments], np.ndarray]

_MORE_ROWS = 5
_MOST_POSITIONS = 128  # within one argument that are changed in turn
_ROUNDING = 1e-5  # of an input's largest feature


def moved_inputs(encode: Encode, batch: Arguments, tensors: list[str], layout: Layout) -> tuple[str, ...]:
    """The inputs whose columns move when these tensors come from other rows."""
    batch = batch.examples(more=_MORE_ROWS)
    donors = torch.arange(-1, len(batch) - 1).clamp_min(0)  # sequences that were sorted by length stay so
    swapped = batch.with_tensors({name: batch.tensors[name][donors] for name in tensors})
    return _moved(encode(batch), encode(swapped), layout)


def mixing(encode: Encode, batch: Arguments, arguments: Mapping[str, list[str]], layout: Layout) -> str:
    """Why the columns at the cut are not those that `layout` names; empty if they may be.

    An input may hold several of the model's arguments. An argument may hold several inputs, if none of its own
    columns reaches two of them.

    Args:
        arguments: the tensors of each of the model's arguments, a sequence's lengths and mask among them.
    """
    moved = {name: moved_inputs(encode, batch, tensors, layout) for name, tensors in arguments.items()}
    for name, inputs in moved.items():
        if name in layout.names and name not in inputs:
            if intruders := [other for other, reached in moved.items() if name in reached]:
                return f"the columns given to {name!r} move with {intruders[0]!r}, and not with {name!r}"
        elif len(inputs) > 1 and (kin := [other for other in inputs if other != name and other in arguments]):
            return f"the columns given to {kin[0]!r} move with {name!r}"
        if len(inputs) > 1 and not _divides(encode, batch, arguments[name][0], layout):
            return f"{name!r} is mixed into the columns of both {inputs[0]!r} and {inputs[1]!r}"
    return ""


def _divides(encode: Encode, batch: Arguments, name: str, layout: Layout) -> bool:
    """Whether, along its first or last axis, each position of the tensor `name` reaches at most one input."""
    tensor = batch.tensors[name]
    examples = batch.examples()
    before = encode(examples)
    for axis in {1, tensor.ndim - 1} if tensor.ndim > 1 else ():
        variants = (examples.with_tensors({name: one}) for one in _one_at_a_time(examples.tensors[name], tensor, axis))
        if tensor.shape[axis] > 1 and all(len(_moved(before, encode(one), layout)) <= 1 for one in variants):
            return True
    return False


def _one_at_a_time(tensor: Tensor, pool: Tensor, axis: int) -> Iterator[Tensor]:
    """`tensor` with one position along `axis` after another changed, to the extremes that it has in `pool`."""
    size = tensor.shape[axis]
    for position in np.unique(np.linspace(0, size - 1, min(size, _MOST_POSITIONS)).astype(int)).tolist():
        low, high = pool.select(axis, position).aminmax(dim=0)
        changed = tensor.clone()
        own = changed.select(axis, position)
        own.copy_(torch.where(own == high, low, high))
        yield changed


def _moved(before: np.ndarray, after: np.ndarray, layout: Layout) -> tuple[str, ...]:
    return tuple(
        name
        for name, columns in layout.slices.items()
        if np.abs(after[:, columns] - before[:, columns]).max() > _ROUNDING * np.abs(before[:, columns]).max()
    )
