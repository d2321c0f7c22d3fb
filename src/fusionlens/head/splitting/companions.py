"""Which arguments are no inputs of their own, but travel with a sequence: its lengths, its mask, its token types.

Such an argument has a shape that fits the sequence. Beyond that, either its name says what it is, or the model shows
it: the output ignores the steps that it marks as padding, and heeds the others.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fusionlens.errors import InputError
from fusionlens.head.faults import is_machine_fault
from fusionlens.head.splitting.arguments import Arguments, Feeding
from fusionlens.head.splitting.batches import LENGTHS_NAME

_MASK_NAME = re.compile(r"(^|[._])(masks?|padding|token_type_ids|position_ids|segment_ids)($|[._\d])", re.IGNORECASE)
_IGNORED = 1e-3  # the most that padding may move the output, as a share of what the other steps do
_MORE_ROWS = 8


def settle_feeding(
    batch: Arguments, feeding: Feeding, groups: Mapping[str, Sequence[str]], predict: Callable[[Arguments], Tensor]
) -> Feeding:
    """`feeding` with each tensor's input.

    Args:
        groups: the inputs that the user made of several tensors. The others are found here.
        predict: the model's prediction for a batch.

    Raises:
        InputError: if `groups` names a tensor that the batch lacks, or one twice.
    """
    named = [name for members in groups.values() for name in members]
    if faulty := [name for name in named if name not in batch.tensors or named.count(name) > 1]:
        raise InputError(
            f"`inputs` must name each tensor at most once, and {faulty[0]!r} is repeated or unknown. "
            f"A batch has: {', '.join(batch.tensors)}."
        )
    batch = batch.examples(more=min(len(batch), _MORE_ROWS))
    own_columns = {name for widths in feeding.columns.values() for name in widths}
    owners = {name: [sequence] for name, sequence in batch.lengths_of.items()}
    for name in batch.tensors:
        is_alone = [name] in map(list, groups.values())
        if name not in owners and name not in own_columns and not is_alone:
            owners[name] = _owners(name, batch, predict)
    owners = {name: sequences for name, sequences in owners.items() if sequences}

    input_of = {name: name for name in batch.tensors} | {name: group for group in groups for name in groups[group]}
    for companion, sequences in owners.items():
        if companion not in named:  # sequences that share their padding can only be swapped together
            joined = list(dict.fromkeys(input_of[sequence] for sequence in sequences))
            merged = {*joined, input_of[companion]}
            input_of = {name: "+".join(joined) if old in merged else old for name, old in input_of.items()}
    return replace(feeding, time_first=batch.time_first, input_of=input_of, companions=frozenset(owners))


def _owners(name: str, batch: Arguments, predict: Callable[[Arguments], Tensor]) -> list[str]:
    """The sequences whose companion the tensor `name` is; none if it is an input."""
    tensor = batch.tensors[name]
    says_mask = bool(_MASK_NAME.search(name))
    others = {other: values for other, values in batch.tensors.items() if not (other == name or _is_named(other))}
    markings = {other: _markings(tensor, sequence) for other, sequence in others.items()}
    shown = [other for other in others if any(_is_padding(other, marks, batch, predict) for marks in markings[other])]
    if shown:
        return shown
    if says_mask and tensor[0].numel() > 1:
        fitting = [other for other, sequence in others.items() if _mask_shapes(tensor, sequence)]
    else:
        fitting = [other for other in others if markings[other]] if _is_named(name) else []
        stem = LENGTHS_NAME.sub("", name)  # "stay_length" is a measurement, unless there is a sequence "stay"
        fitting = [other for other in fitting if stem in ("", "seq", "sequence", "input") or _are_kin(name, other)]
    order = list(batch.tensors)

    def remoteness(other: str) -> tuple[Any, ...]:
        distance = order.index(name) - order.index(other)
        return not _are_kin(name, other), others[other].ndim > 3, distance < 0, abs(distance)

    return sorted(fitting, key=remoteness)[:1]


def _is_named(name: str) -> bool:
    return bool(_MASK_NAME.search(name) or LENGTHS_NAME.search(name))


def _are_kin(name: str, other: str) -> bool:
    """Whether two names share a word, as "vitals" and "vitals_mask" do."""
    return bool(set(re.split(r"[._]", name.lower())) & set(re.split(r"[._]", other.lower())))


def _markings(tensor: Tensor, sequence: Tensor) -> list[Tensor]:
    """Each way to read `tensor` as the padding of `sequence`: True at the padding, in a shape that broadcasts."""
    if sequence.ndim < 2 or (tensor.is_floating_point() and not (tensor == tensor.round()).all()):
        return []
    if tensor[0].numel() > 1:
        is_binary = ((tensor == 0) | (tensor == 1)).all()
        shapes = _mask_shapes(tensor, sequence) if is_binary else []
        return [tensor.reshape(shape) == value for shape in shapes for value in (0, 1)]
    lengths = tensor.reshape(-1, *[1] * (sequence.ndim - 1))
    if lengths.min() < 0 or lengths.max() < 2:
        return []
    markings = []
    for axis in _time_axes(sequence):
        steps = torch.arange(sequence.shape[axis], device=tensor.device)
        if lengths.max() <= len(steps):
            markings.append(steps.reshape(-1, *[1] * (sequence.ndim - 1 - axis)) >= lengths)
    return markings


def _mask_shapes(mask: Tensor, sequence: Tensor) -> list[tuple[int, ...]]:
    """The shapes in which `mask` lies over `sequence`: over all its values, its leading axes, or its last ones."""
    own = tuple(mask.shape[1:])
    sizes = tuple(size for size in own if size != 1)
    spare = (1,) * (sequence.ndim - 1 - len(sizes))
    shapes = [(len(mask), *shape) for shape in dict.fromkeys([own, sizes + spare, spare + sizes])]
    return [
        shape
        for shape in shapes
        if len(shape) == sequence.ndim
        and all(size in (1, full) for size, full in zip(shape, sequence.shape, strict=True))
    ]


def _time_axes(sequence: Tensor) -> list[int]:
    """Time is the first axis of a row, or in a row of channels by steps the last."""
    return [1, 2] if sequence.ndim == 3 else [1]


def _is_padding(name: str, marks: Tensor, batch: Arguments, predict: Callable[[Arguments], Tensor]) -> bool:
    """Whether the model ignores the entries of the tensor `name` that `marks` marks, and heeds them in other rows."""
    in_other_rows = marks.any(0) & ~marks
    if not in_other_rows.any():
        return False
    sequence = batch.tensors[name]
    if sequence.is_floating_point():
        changed = sequence.nan_to_num() + sequence.nan_to_num().float().std().item() + 1e-3
    else:
        changed = torch.where(sequence == sequence.max(), sequence.min(), sequence.max())
    before = predict(batch).float()

    def effect(where: Tensor) -> float:
        after = predict(batch.with_tensors({name: torch.where(where.to(sequence.device), changed, sequence)}))
        return float((after.float() - before).abs().max())

    try:
        return effect(marks) < _IGNORED * effect(in_other_rows)
    except Exception as error:  # a model that checks its inputs may raise anything at these
        if is_machine_fault(error):
            raise
        return False
