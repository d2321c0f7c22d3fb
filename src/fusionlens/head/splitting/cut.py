"""Run a model once, and find the tensors at its fusion layer."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from fusionlens.errors import InputError
from fusionlens.head.splitting.arguments import Arguments, Feeding
from fusionlens.head.splitting.recording import CONCATENATIONS, Node, Recording

Place = str | nn.Module
At = Place | Mapping[str, Place | None] | Sequence[Place] | None
Read = Callable[[Any, int], Tensor]  # from what a model returns for so many rows to its prediction (rows, outputs)

_KEEPS_COLUMNS_APART = ("dropout", "relu", "batch_norm", "float", "to", "contiguous")


class CutError(InputError):
    """The model cannot be cut in this place, though it may be in another, or be run whole."""


class NoMeetingError(CutError):
    """The model's output comes from the one input `name`."""

    def __init__(self, name: str) -> None:
        super().__init__(f"The model never combines its input {name!r} with another.")
        self.name = name


@dataclass(frozen=True)
class Entrance:
    """A branch that ends at what this submodule receives, and not at what it returns."""

    module: nn.Module


@dataclass(frozen=True)
class Cut:
    """One forward pass, with the tensors at which it is cut."""

    recording: Recording
    nodes: list[Node]  # in the order of the fusion columns
    branches: dict[str, list[Node]]  # by input; empty if the columns cannot be traced to separate inputs
    output: Tensor  # (rows, outputs)
    output_node: Node

    @property
    def widths(self) -> dict[str, int]:
        return {name: sum(node.width for node in branch) for name, branch in self.branches.items()}

    def take_features(self) -> Tensor:
        """The tensors at the cut, flattened and side by side: (rows, columns). The pass then holds no more values.

        They are patients' rows. And nodes and steps refer to each other, so the values of hundreds of batches would
        otherwise wait for the garbage collector.
        """
        features = side_by_side(node.value.movedim(node.axis, 0) for node in self.nodes if node.value is not None)
        for node in [*self.recording.meetings, *self.recording.companions, *self.nodes]:
            node.value = None
        return features


def side_by_side(tensors: Iterable[Tensor]) -> Tensor:
    """Tensors whose first axis is the rows, as one matrix of floats."""
    blocks = [tensor.reshape(len(tensor), -1) for tensor in tensors]
    dtype = torch.float64 if any(block.dtype == torch.float64 for block in blocks) else torch.float32
    return torch.cat([block.to(dtype) for block in blocks], 1)


def recording_of(placed: Arguments, feeding: Feeding) -> Recording:
    """A recording for a pass on arguments that are on the model's device already."""
    return Recording(placed.tensors, feeding.input_of, feeding.companions)


def run_and_cut(model: nn.Module, at: Any, batch: Arguments, feeding: Feeding, read: Read) -> Cut:
    """Run `model` on `batch`, and cut it where `at` says, as `split_model` describes. A branch may be an `Entrance`."""
    batch = batch.placed(model)
    if isinstance(at, Sequence) and not isinstance(at, str):
        at = {name_of(model, place): place for place in at}
    recording = recording_of(batch, feeding)
    with _watching(model, at, recording) as visits, recording:
        output = read(batch.run(model), len(batch))
    output_node = recording.node(output)
    if output_node is None or not output_node.sources:
        raise CutError("The model's output cannot be traced to its inputs: it leaves PyTorch, or is compiled.")
    used = recording.ancestors(output)  # not, say, what goes to an auxiliary head
    meetings = [node for node in recording.meetings if node in used]
    reaching = output_node.sources
    inputs = list(feeding.inputs(list(batch.tensors)))

    def next_visit(place: Place | Entrance) -> list[Node]:
        module = place.module if isinstance(place, Entrance) else _submodule(model, place)
        remaining = visits[module]
        if not remaining or not used.intersection(remaining[0]):
            name = name_of(model, module)
            raise CutError(f"The model's inputs do not pass through {name!r}, or less often than `at` names it.")
        return [node for node in remaining.pop(0) if node in used]

    def at_meetings(name: str) -> list[Node]:
        if name not in inputs:
            raise InputError(f"{name!r} has no cut, and is none of the model's arguments: {', '.join(inputs)}.")
        if name not in reaching:
            zeros = torch.zeros(len(batch), 1, device=output.device)
            return [Node(tuple(zeros.shape), zeros.dtype, frozenset([name]), value=zeros, is_ignored=True)]
        if not meetings:
            raise NoMeetingError(name)
        # A mask is cut as it was given. By the time that it meets another input, it may be square and infinite.
        own = [node for node in meetings if name in node.sources]
        behind_masks = recording.upstream(node for node in own if node.is_companion)
        return [node for node in own if not node.is_companion] + [n for n in recording.companions if n in behind_masks]

    if at is None or isinstance(at, Mapping):
        met = [min(node.sources) for node in meetings]
        places = at or dict.fromkeys([*met, *reaching, *feeding.shown])
        branches = {name: at_meetings(name) if place is None else next_visit(place) for name, place in places.items()}
        nodes = [node for branch in branches.values() for node in branch]
    else:
        nodes = in_runs(next_visit(at))
        branches = by_source(nodes)
    return Cut(recording, nodes, branches, output, output_node)


def row_axes(cut: Cut, twin: Cut) -> list[int]:
    """The axis that counts the rows in each tensor at the cut, from two passes on different numbers of rows."""
    rows = len(cut.output), len(twin.output)
    axes = []
    for node, other in zip(cut.nodes, twin.nodes, strict=False):
        sizes = list(zip(node.shape, other.shape, strict=False))
        differing = [axis for axis, (size, other_size) in enumerate(sizes) if size != other_size]
        axes += differing if len(differing) == 1 and sizes[differing[0]] == rows else []
    if not len(axes) == len(cut.nodes) == len(twin.nodes):
        raise CutError("At the cut, a tensor does not have one row for each row of the batch.")
    return axes


def in_runs(nodes: list[Node]) -> list[Node]:
    """`nodes`, with those from the same inputs next to each other, such as a text's tokens and its mask."""
    sources = [node.sources for node in nodes]
    return sorted(nodes, key=lambda node: sources.index(node.sources))


def by_source(nodes: list[Node]) -> dict[str, list[Node]]:
    """The runs of pieces from one input each that `nodes` were joined from; empty if inputs are mixed or scattered."""
    pieces = [piece for node in nodes for piece in _pieces(node)]
    runs = [(sources, list(run)) for sources, run in groupby(pieces, lambda piece: piece.sources)]
    named = {min(sources): run for sources, run in runs if len(sources) == 1}
    return named if len(named) == len(runs) else {}


def name_of(model: nn.Module, place: Place) -> str:
    module = _submodule(model, place)
    return next((name for name, part in model.named_modules() if part is module), type(module).__name__)


@contextmanager
def _watching(model: nn.Module, at: Any, recording: Recording) -> Iterator[dict[nn.Module, list[list[Node]]]]:
    """For each submodule in `at`, the nodes of each of its runs: what a branch returns, or a fusion layer receives."""
    visits: dict[nn.Module, list[list[Node]]] = defaultdict(list)

    def keep_output(module: nn.Module, args: Any, output: Any) -> None:
        visits[module].append(recording.keep(output))

    def keep_arguments(module: nn.Module, args: Any, kwargs: Any) -> None:
        visits[module].append(recording.keep((args, kwargs)))

    places = list(at.values()) if isinstance(at, Mapping) else [] if at is None else [Entrance(_submodule(model, at))]
    entered = {place.module for place in places if isinstance(place, Entrance)}
    left = {_submodule(model, place) for place in places if isinstance(place, Place)}
    with ExitStack() as hooks:
        for module in left:
            hooks.enter_context(module.register_forward_hook(keep_output))
        for module in entered:
            hooks.enter_context(module.register_forward_pre_hook(keep_arguments, with_kwargs=True))
        yield visits


def _pieces(node: Node) -> list[Node]:
    """What was concatenated to make `node`, looking back through steps that keep columns apart."""
    step = node.step
    if len(node.sources) < 2 or step is None:
        return [node]
    if step.function in CONCATENATIONS and len(node.shape) == 2:
        if sum(parent.width for parent in step.parents) == node.width:
            return [piece for parent in step.parents for piece in _pieces(parent)]
    elif step.name in _KEEPS_COLUMNS_APART:
        return _pieces(step.parents[0])
    return [node]


def _submodule(model: nn.Module, place: Place) -> nn.Module:
    if isinstance(place, nn.Module):
        return place
    try:
        return model.get_submodule(place)
    except AttributeError:
        choices = ", ".join(name for name, _ in model.named_modules() if name and name.count(".") < 2)
        raise CutError(f"The model has no submodule {place!r}. It has: {choices[:500]}.") from None
