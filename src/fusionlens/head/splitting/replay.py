"""The operations between a cut and the output, replayed on any number of rows. No encoder runs."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fusionlens.errors import InputError
from fusionlens.head.splitting.cut import Cut
from fusionlens.head.splitting.recording import CONCATENATIONS, Node, Step, results_of


@dataclass(frozen=True)
class _RowCount:
    """An argument that depends on the number of rows, as in `x.view(len(x), -1)`."""

    per_row: int
    extra: int


class Replay(nn.Module):
    """Made from two passes on different numbers of rows, which shows the arguments that count rows."""

    order: Tensor

    def __init__(self, cut: Cut, twin: Cut) -> None:
        super().__init__()
        self.nodes = cut.nodes
        self.output_node = cut.output_node
        steps = _steps_after(cut)
        twin_steps = _steps_after(twin)
        if [step.function for step in steps] != [step.function for step in twin_steps]:
            raise InputError("After the cut, the model takes other steps for another number of rows. Cut it later.")
        row_counts = len(cut.output), len(twin.output)
        self.steps = [
            (step, _template(step.arguments, twin_step.arguments, row_counts))
            for step, twin_step in zip(steps, twin_steps, strict=True)
        ]

        # Splitting the columns only to join them again would hide a plain dense head from the fast path.
        first_steps = [step for step in steps if set(step.parents) & set(self.nodes)]
        self.joined: Node | None = None
        nodes_in_order = self.nodes
        if len(first_steps) == 1 and _only_joins(first_steps[0], self.nodes):
            self.joined = first_steps[0].results[0]
            nodes_in_order = first_steps[0].parents
        widths = [node.width for node in self.nodes]
        columns = torch.arange(sum(widths)).split(widths)
        order = torch.cat([columns[self.nodes.index(node)] for node in nodes_in_order])
        self.register_buffer("order", order.to(cut.output.device))
        self.register_buffer("placement", cut.features[:0].clone())  # shows callers the device and type

        for node in [*cut.recording.meetings, *cut.nodes]:
            node.value = None  # patients' rows
        for node in cut.nodes:
            node.step = None  # the encoders

    def forward(self, z: Tensor) -> Tensor:
        """The model's output for the fusion features `z` (rows, columns)."""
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
                args, kwargs = _fill_template(arguments, values, len(z))
                results = results_of(step.function, args, step.function(*args, **kwargs))
                values.update(zip(step.results, results, strict=True))
        return values[self.output_node]


def _steps_after(cut: Cut) -> list[Step]:
    """The steps that lead from the cut to the output. Refuses a cut that something gets around."""
    reached = cut.recording.ancestors(cut.output, until=cut.nodes)
    after_cut = reached.difference(cut.nodes)
    bypassing_inputs = [min(node.sources) for node in after_cut if node.step is None]
    if bypassing_inputs:
        name = min(bypassing_inputs)
        raise InputError(
            f"Input {name!r} reaches the output without passing the cut, so the head and the features cannot "
            "reproduce the model's output. Give a cut for each branch, or leave `at` out."
        )
    if not reached.issuperset(cut.nodes):
        raise InputError("The model's output does not depend on every tensor at the cut. Cut elsewhere.")
    descendants = set(cut.nodes)
    for step in cut.recording.steps:
        if descendants.intersection(step.parents):
            descendants.update(step.results)
    if descendants.intersection(cut.recording.inspected):
        raise InputError(
            "After the cut, the model reads a tensor's values in Python, as in `if x.sum() > 0`, which cannot be "
            "replayed. Write that part as a function of the features, and pass it to `FusionHead`."
        )
    needed_steps = {node.step for node in after_cut}
    return [step for step in cut.recording.steps if step in needed_steps]


def _only_joins(step: Step, nodes: list[Node]) -> bool:
    """Whether `step` just puts all of `nodes` side by side."""
    result = step.results[0]
    takes_each_once = len(step.parents) == len(nodes) and set(step.parents) == set(nodes)
    is_flat = len(result.shape) == 2 and result.width == sum(node.width for node in nodes)
    keeps_rows = result.shape[:1] == nodes[0].shape[:1]
    return step.function in CONCATENATIONS and takes_each_once and is_flat and keeps_rows


def _template(value: Any, twin: Any, row_counts: tuple[int, int]) -> Any:
    """An argument of the first pass, with a `_RowCount` for each number that differs in `twin`, that of the second."""
    if isinstance(value, dict):
        return {key: _template(item, twin[key], row_counts) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*_template((value.start, value.stop, value.step), (twin.start, twin.stop, twin.step), row_counts))
    if isinstance(value, tuple | list) and len(value) == len(twin):
        return type(value)(_template(item, other, row_counts) for item, other in zip(value, twin, strict=True))
    if isinstance(value, int) and value != twin:
        rows, twin_rows = row_counts
        per_row = (twin - value) // (twin_rows - rows)
        return _RowCount(per_row, value - per_row * rows)
    return value


def _fill_template(template: Any, values: dict[Node, Tensor], rows: int) -> Any:
    """The argument that `template` stands for, given each node's tensor and the number of rows."""
    if isinstance(template, Node):
        return values[template]
    if isinstance(template, _RowCount):
        return template.per_row * rows + template.extra
    if isinstance(template, dict):
        return {key: _fill_template(item, values, rows) for key, item in template.items()}
    if isinstance(template, slice):
        return slice(*_fill_template((template.start, template.stop, template.step), values, rows))
    if isinstance(template, tuple | list):
        return type(template)(_fill_template(item, values, rows) for item in template)
    return template
