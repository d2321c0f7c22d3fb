"""Run a model once, and find the tensors at its fusion layer."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from fusionlens.errors import InputError
from fusionlens.head.modes import evaluation_mode, placement
from fusionlens.head.splitting.batches import Call, model_output
from fusionlens.head.splitting.recording import CONCATENATIONS, Node, Recording

Place = str | nn.Module
At = Place | Mapping[str, Place | None] | Sequence[Place] | None


@dataclass(frozen=True)
class Cut:
    recording: Recording
    nodes: list[Node]  # in the order of the fusion columns
    widths: dict[str, int]  # by input; empty if the columns cannot be traced to separate inputs
    coded: list[str]  # the inputs that the model was given as one integer a row
    output: Tensor
    last: Node  # the output's

    @property
    def features(self) -> Tensor:
        blocks = [node.value.reshape(len(node.value), -1) for node in self.nodes if node.value is not None]
        dtype = torch.float64 if any(block.dtype == torch.float64 for block in blocks) else torch.float32
        return torch.cat([block.to(dtype) for block in blocks], 1)


def run_and_cut(model: nn.Module, at: At, call: Call) -> Cut:
    device = (placement([model]) or (torch.device("cpu"),))[0]
    call = call.mapped(lambda tensor: tensor.to(device, copy=True))  # a copy, as a model may work in place
    inputs = call.tensors(model)
    recording = Recording(inputs)
    if isinstance(at, Sequence) and not isinstance(at, str):
        at = {_name_of(model, _submodule(model, place)): place for place in at}
    seen: dict[nn.Module, list[list[Node]]] = defaultdict(list)

    def note(module: nn.Module, value: Any) -> None:
        seen[module].append(recording.keep(value))

    with ExitStack() as stack:
        if isinstance(at, Mapping):
            for branch in {_submodule(model, place) for place in at.values() if place is not None}:
                stack.enter_context(branch.register_forward_hook(lambda module, _, out: note(module, out)))
        elif at is not None:
            hook = _submodule(model, at).register_forward_pre_hook
            stack.enter_context(hook(lambda module, *given: note(module, given), with_kwargs=True))
        with evaluation_mode([model]), torch.no_grad(), recording:
            output = model_output(model(*call.args, **call.kwargs))
    last = recording.node(output)
    if last is None or not last.sources:
        raise InputError("The model's output cannot be traced to its inputs: it leaves PyTorch, or is compiled.")
    used = recording.ancestors(output)  # not, say, what goes to an auxiliary head
    meetings = [node for node in recording.meetings if node in used]

    def next_call(place: Place) -> list[Node]:
        if not (calls := seen[_submodule(model, place)]) or not used.intersection(calls[0]):
            name = _name_of(model, _submodule(model, place))
            raise InputError(f"The model's inputs do not pass through {name!r}, or less often than `at` names it.")
        return [node for node in calls.pop(0) if node in used]

    if at is None or isinstance(at, Mapping):
        if at is None and not meetings:
            raise InputError("The model's inputs never meet. Say where to cut it with `at=`, and give `inputs=`.")
        places = at or dict.fromkeys(min(node.sources) for node in meetings)
        branches = {
            name: _own(meetings, name, list(inputs)) if place is None else next_call(place)
            for name, place in places.items()
        }
        nodes = [node for branch in branches.values() for node in branch]
    else:
        nodes = next_call(at)
        branches = _by_source([piece for node in nodes for piece in _pieces(node)])
    if any(node.shape[:1] != output.shape[:1] for node in nodes):
        raise InputError("At the cut, a tensor does not have one row for each row of the batch. Cut elsewhere.")
    codes = {name for name, tensor in inputs.items() if not tensor.is_floating_point() and tensor[0].numel() == 1}
    widths = {name: sum(node.width for node in branch) for name, branch in branches.items()}
    coded = [name for name, branch in branches.items() if all(node.sources <= codes for node in branch)]
    return Cut(recording, nodes, widths, coded, output, last)


def _own(meetings: list[Node], name: str, arguments: list[str]) -> list[Node]:
    if name not in arguments:
        raise InputError(f"{name!r} has no cut, and is none of the model's arguments: {', '.join(arguments)}.")
    if not (nodes := [node for node in meetings if name in node.sources]):
        raise InputError(f"The model never combines its input {name!r} with another.")
    return nodes


def _pieces(node: Node) -> list[Node]:
    """What was concatenated to make `node`, looking back through steps that keep columns apart."""
    step = node.step
    if len(node.sources) < 2 or step is None:
        return [node]
    if step.function in CONCATENATIONS and len(node.shape) == 2:
        if sum(parent.width for parent in step.parents) == node.width:
            return [piece for parent in step.parents for piece in _pieces(parent)]
    elif getattr(step.function, "__name__", "") in ("dropout", "relu", "batch_norm", "float", "to", "contiguous"):
        return _pieces(step.parents[0])
    return [node]


def _by_source(pieces: list[Node]) -> dict[str, list[Node]]:
    """Runs of pieces from one input each; empty if inputs are mixed or scattered."""
    runs = [(sources, list(run)) for sources, run in groupby(pieces, lambda piece: piece.sources)]
    named = {min(sources): run for sources, run in runs if len(sources) == 1}
    return named if len(named) == len(runs) else {}


def _submodule(model: nn.Module, place: Place) -> nn.Module:
    if isinstance(place, nn.Module):
        return place
    try:
        return model.get_submodule(place)
    except AttributeError:
        parts = ", ".join(name for name, _ in model.named_modules() if len(name) > 0 and name.count(".") < 2)
        raise InputError(f"The model has no submodule {place!r}. It has: {parts[:500]}.") from None


def _name_of(model: nn.Module, module: nn.Module) -> str:
    return next((name for name, part in model.named_modules() if part is module), type(module).__name__)
