"""The operations between a cut and the output, replayed on any number of rows. No encoder runs."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fusionlens.errors import InputError
from fusionlens.head.splitting.cut import Cut
from fusionlens.head.splitting.recording import CONCATENATIONS, Node, Step, results_of


@dataclass(frozen=True)
class _Count:
    """An argument that depends on the number of rows, as in `x.view(len(x), -1)`."""

    each: int
    extra: int


class Replay(nn.Module):
    """Made from two passes on different numbers of rows, which shows the arguments that count rows."""

    order: Tensor

    def __init__(self, cut: Cut, other: Cut) -> None:
        super().__init__()
        self.nodes = cut.nodes
        self.last, steps, twins = cut.last, _steps_after(cut), _steps_after(other)
        if [step.function for step in steps] != [step.function for step in twins]:
            raise InputError("After the cut, the model takes other steps for another number of rows. Cut it later.")
        rows = len(cut.output), len(other.output)
        self.steps = [
            (step, _template(step.arguments, twin.arguments, rows)) for step, twin in zip(steps, twins, strict=True)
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
        for node in cut.nodes:
            node.step = None  # the encoders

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
                args, kwargs = _filled(arguments, values, len(z))
                results = results_of(step.function, args, step.function(*args, **kwargs))
                values.update(zip(step.results, results, strict=True))
        return values[self.last]


def _steps_after(cut: Cut) -> list[Step]:
    """The steps that lead from the cut to the output. Refuses a cut that something gets around."""
    reached = cut.recording.ancestors(cut.output, until=cut.nodes)
    needed = {node.step for node in reached.difference(cut.nodes)}
    if None in needed:
        name = min(min(node.sources) for node in reached.difference(cut.nodes) if node.step is None)
        raise InputError(
            f"Input {name!r} reaches the output without passing the cut, so the head and the features cannot "
            "reproduce the model's output. Give a cut for each branch, or leave `at` out."
        )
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
    return [step for step in cut.recording.steps if step in needed]


def _only_joins(step: Step, nodes: list[Node]) -> bool:
    result = step.results[0]
    every = len(step.parents) == len(nodes) and set(step.parents) == set(nodes)
    flat = len(result.shape) == 2 and result.width == sum(node.width for node in nodes)
    return step.function in CONCATENATIONS and every and flat and result.shape[0] == nodes[0].shape[0]


def _template(one: Any, twin: Any, rows: tuple[int, int]) -> Any:
    """`one`, with a `_Count` for each number that differs in its twin."""
    if isinstance(one, dict):
        return {key: _template(item, twin[key], rows) for key, item in one.items()}
    if isinstance(one, slice):
        return slice(*_template((one.start, one.stop, one.step), (twin.start, twin.stop, twin.step), rows))
    if isinstance(one, tuple | list) and len(one) == len(twin):
        return type(one)(_template(a, b, rows) for a, b in zip(one, twin, strict=True))
    if isinstance(one, int) and one != twin:
        each = (twin - one) // (rows[1] - rows[0])
        return _Count(each, one - each * rows[0])
    return one


def _filled(template: Any, values: dict[Node, Tensor], rows: int) -> Any:
    if isinstance(template, Node):
        return values[template]
    if isinstance(template, _Count):
        return template.each * rows + template.extra
    if isinstance(template, dict):
        return {key: _filled(item, values, rows) for key, item in template.items()}
    if isinstance(template, slice):
        return slice(*_filled((template.start, template.stop, template.step), values, rows))
    if isinstance(template, tuple | list):
        return type(template)(_filled(item, values, rows) for item in template)
    return template
