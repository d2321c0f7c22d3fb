"""Run a model once, and find the tensors at its fusion layer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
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

_KEEPS_COLUMNS_APART = ("dropout", "relu", "batch_norm", "float", "to", "contiguous")


@dataclass(frozen=True)
class Cut:
    """One forward pass, with the tensors at which it is cut."""

    recording: Recording
    nodes: list[Node]  # in the order of the fusion columns
    widths: dict[str, int]  # by input; empty if the columns cannot be traced to separate inputs
    coded: list[str]  # the inputs that the model was given as one integer a row
    output: Tensor
    output_node: Node

    @property
    def features(self) -> Tensor:
        """The tensors at the cut, flattened and side by side: (rows, columns)."""
        blocks = [node.value.reshape(len(node.value), -1) for node in self.nodes if node.value is not None]
        dtype = torch.float64 if any(block.dtype == torch.float64 for block in blocks) else torch.float32
        return torch.cat([block.to(dtype) for block in blocks], 1)


def run_and_cut(model: nn.Module, at: At, call: Call) -> Cut:
    """Run `model` on the arguments in `call`, and cut it where `at` says, as `split_model` describes."""
    placed = placement([model])
    device = placed[0] if placed else torch.device("cpu")
    # A copy, as a model may work in place.
    call = call.mapped(lambda tensor: tensor.to(device, dtype_on(device, tensor.dtype), copy=True))
    inputs = call.tensors(model)
    if isinstance(at, Sequence) and not isinstance(at, str):
        at = {_name_of(model, place): place for place in at}

    recording = Recording(inputs)
    with _watching(model, at, recording) as visits, evaluation_mode([model]), torch.no_grad(), recording:
        output = model_output(model(*call.args, **call.kwargs))
    output_node = recording.node(output)
    if output_node is None or not output_node.sources:
        raise InputError("The model's output cannot be traced to its inputs: it leaves PyTorch, or is compiled.")
    used = recording.ancestors(output)  # not, say, what goes to an auxiliary head
    meetings = [node for node in recording.meetings if node in used]

    def next_visit(place: Place) -> list[Node]:
        remaining = visits[_submodule(model, place)]
        if not remaining or not used.intersection(remaining[0]):
            name = _name_of(model, place)
            raise InputError(f"The model's inputs do not pass through {name!r}, or less often than `at` names it.")
        return [node for node in remaining.pop(0) if node in used]

    if at is None and not meetings:
        raise InputError("The model's inputs never meet. Say where to cut it with `at=`, and give `inputs=`.")
    if at is None or isinstance(at, Mapping):
        places = at or dict.fromkeys(min(node.sources) for node in meetings)
        branches = {}
        for name, place in places.items():
            branches[name] = _meetings_of(name, meetings, list(inputs)) if place is None else next_visit(place)
        nodes = [node for branch in branches.values() for node in branch]
    else:
        nodes = next_visit(at)
        branches = _by_source([piece for node in nodes for piece in _pieces(node)])
    if any(node.shape[:1] != output.shape[:1] for node in nodes):
        raise InputError("At the cut, a tensor does not have one row for each row of the batch. Cut elsewhere.")

    widths = {name: sum(node.width for node in branch) for name, branch in branches.items()}
    codes = {name for name, tensor in inputs.items() if not tensor.is_floating_point() and tensor[0].numel() == 1}
    coded = [name for name, branch in branches.items() if all(node.sources <= codes for node in branch)]
    return Cut(recording, nodes, widths, coded, output, output_node)


def dtype_on(device: torch.device, dtype: torch.dtype) -> torch.dtype:
    """The type that a batch's tensor takes on `device`: its own, except that Apple's MPS has no double precision.

    >>> dtype_on(torch.device("mps"), torch.float64), dtype_on(torch.device("cpu"), torch.float64)
    (torch.float32, torch.float64)
    """
    return torch.float32 if device.type == "mps" and dtype == torch.float64 else dtype


@contextmanager
def _watching(model: nn.Module, at: At, recording: Recording) -> Iterator[dict[nn.Module, list[list[Node]]]]:
    """For each submodule in `at`, the nodes of each of its runs: what a branch returns, or a fusion layer receives."""
    visits: dict[nn.Module, list[list[Node]]] = defaultdict(list)

    def keep_output(module: nn.Module, args: Any, output: Any) -> None:
        visits[module].append(recording.keep(output))

    def keep_arguments(module: nn.Module, args: Any, kwargs: Any) -> None:
        visits[module].append(recording.keep((args, kwargs)))

    with ExitStack() as hooks:
        if isinstance(at, Mapping):
            for branch in {_submodule(model, place) for place in at.values() if place is not None}:
                hooks.enter_context(branch.register_forward_hook(keep_output))
        elif isinstance(at, Place):
            hooks.enter_context(_submodule(model, at).register_forward_pre_hook(keep_arguments, with_kwargs=True))
        yield visits


def _meetings_of(name: str, meetings: list[Node], arguments: list[str]) -> list[Node]:
    """The nodes at which the model's argument `name` first meets another."""
    if name not in arguments:
        raise InputError(f"{name!r} has no cut, and is none of the model's arguments: {', '.join(arguments)}.")
    nodes = [node for node in meetings if name in node.sources]
    if not nodes:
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
    elif getattr(step.function, "__name__", "") in _KEEPS_COLUMNS_APART:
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
        choices = ", ".join(name for name, _ in model.named_modules() if name and name.count(".") < 2)
        raise InputError(f"The model has no submodule {place!r}. It has: {choices[:500]}.") from None


def _name_of(model: nn.Module, place: Place) -> str:
    module = _submodule(model, place)
    return next((name for name, part in model.named_modules() if part is module), type(module).__name__)
