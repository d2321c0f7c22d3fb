"""The operations between a cut and the output, replayed on any number of rows. No encoder runs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from fusionlens.errors import InputError
from fusionlens.head.splitting.cut import Cut
from fusionlens.head.splitting.recording import CONCATENATIONS, Node, Step, results_of

Values = dict[Node, Tensor]
Argument = Callable[[Values, int], Any]  # from the tensors so far, and the number of rows


class Replay(nn.Module):
    """Made from two passes on different numbers of rows, which shows the arguments that count rows."""

    order: Tensor

    def __init__(self, cut: Cut, other: Cut) -> None:
        super().__init__()
        self.nodes = cut.nodes
        self.last, steps = _steps_after(cut)
        twins = _steps_after(other)[1]
        if [step.function for step in steps] != [step.function for step in twins]:
            raise InputError("After the cut, the model takes other steps for another number of rows. Cut it later.")
        rows = len(cut.output), len(other.output)
        self.steps = [
            (step, _argument(step.arguments, twin.arguments, rows)) for step, twin in zip(steps, twins, strict=True)
        ]
        # Splitting the columns only to join them again would hide a plain dense head from the fast path.
        joins = [step for step in steps if set(step.parents) & set(self.nodes)]
        self.joined = joins[0].results[0] if len(joins) == 1 and _only_joins(joins[0], self.nodes) else None
        columns = torch.arange(sum(node.width for node in self.nodes)).split([node.width for node in self.nodes])
        order = [columns[self.nodes.index(node)] for node in (joins[0].parents if self.joined else self.nodes)]
        self.register_buffer("order", torch.cat(order).to(cut.output.device))
        self.register_buffer("placement", cut.features[:0].clone())
        for node in [*cut.recording.meetings, *cut.nodes]:
            node.value = None  # patients' rows

    def forward(self, z: Tensor) -> Tensor:
        if self.joined:
            values = {self.joined: z.index_select(1, self.order).to(self.joined.dtype)}
        else:
            blocks = z.split([node.width for node in self.nodes], 1) if len(self.nodes) > 1 else [z]
            values = {
                node: block.reshape(len(z), *node.shape[1:]).to(node.dtype, copy=True).contiguous()
                for node, block in zip(self.nodes, blocks, strict=True)
            }
        for step, arguments in self.steps:
            if step.results[0] is not self.joined:
                args, kwargs = arguments(values, len(z))
                results = results_of(step.function, args, step.function(*args, **kwargs))
                values.update(zip(step.results, results, strict=True))
        return values[self.last]


def _steps_after(cut: Cut) -> tuple[Node, list[Step]]:
    """The output, and the steps that lead to it from the cut. Refuses a cut that something gets around."""
    last = cut.recording.node(cut.output)
    if last is None or not last.sources:
        raise InputError("The model's output cannot be traced to its inputs: it leaves PyTorch, or is compiled.")
    needed, waiting, reached = set(), [last], set()
    while waiting:
        if (node := waiting.pop()) in reached:
            continue
        reached.add(node)
        if node in cut.nodes:
            continue
        if node.step is None:
            raise InputError(
                f"Input {min(node.sources)!r} reaches the output without passing the cut, so the head and the "
                "features cannot reproduce the model's output. Give a cut for each branch, or leave `at` out."
            )
        needed.add(node.step)
        waiting += node.step.parents
    if not reached.issuperset(cut.nodes):
        raise InputError("The model's output does not depend on every tensor at the cut. Cut elsewhere.")
    behind = set(cut.nodes)
    for step in cut.recording.steps:
        if behind.intersection(step.parents):
            behind.update(step.results)
    if behind.intersection(cut.recording.inspected):
        raise InputError(
            "After the cut, the model reads a tensor's values in Python, as in `if x.sum() > 0`, which cannot be "
            "replayed. Write that part as a function of the features, and pass it to `FusionHead`."
        )
    return last, [step for step in cut.recording.steps if step in needed]


def _only_joins(step: Step, nodes: list[Node]) -> bool:
    result = step.results[0]
    every = len(step.parents) == len(nodes) and set(step.parents) == set(nodes)
    flat = len(result.shape) == 2 and result.width == sum(node.width for node in nodes)
    return step.function in CONCATENATIONS and every and flat and result.shape[0] == nodes[0].shape[0]


def _argument(one: Any, twin: Any, rows: tuple[int, int]) -> Argument:
    if isinstance(one, Node):
        return lambda values, _: values[one]
    if isinstance(one, dict):
        named = {key: _argument(item, twin[key], rows) for key, item in one.items()}
        return lambda *now: {key: part(*now) for key, part in named.items()}
    if isinstance(one, slice):
        ends = _argument((one.start, one.stop, one.step), (twin.start, twin.stop, twin.step), rows)
        return lambda *now: slice(*ends(*now))
    if isinstance(one, tuple | list) and len(one) == len(twin):
        parts, kind = [_argument(a, b, rows) for a, b in zip(one, twin, strict=True)], type(one)
        return lambda *now: kind(part(*now) for part in parts)
    if isinstance(one, int) and one != twin:
        return lambda _, count: one + (twin - one) * (count - rows[0]) // (rows[1] - rows[0])
    return lambda *_: one
