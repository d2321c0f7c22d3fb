"""The operations between a cut and the output, replayed on any number of rows. No encoder runs."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fusionlens.head.splitting.cut import Cut, CutError
from fusionlens.head.splitting.recording import CONCATENATIONS, Node, Step, results_of


@dataclass(frozen=True)
class _RowCount:
    """An argument that depends on the number of rows, as in `x.view(len(x), -1)`."""

    per_row: int
    extra: int


class Replay(nn.Module):
    """Made from two passes on different numbers of rows, which shows the arguments that count rows."""

    order: Tensor

    def __init__(self, cut: Cut, twin: Cut, dtype: torch.dtype) -> None:
        super().__init__()
        self.nodes = cut.nodes
        self.output_node = cut.output_node
        steps = _steps_after(cut)
        twin_steps = _steps_after(twin)
        if [step.function for step in steps] != [step.function for step in twin_steps]:
            raise CutError("After the cut, the model takes other steps for another number of rows.")
        row_counts = len(cut.output), len(twin.output)
        self.steps = [
            (step, _template(step.arguments, twin_step.arguments, row_counts))
            for step, twin_step in zip(steps, twin_steps, strict=True)
        ]

        # Splitting the columns only to join them again would hide a plain dense head from the fast path.
        first_steps = [step for step in steps if set(step.parents) & set(self.nodes)]
        self.joined: Node | None = None
        nodes_in_order = [node for node in self.nodes if not node.is_ignored]
        if len(first_steps) == 1 and _only_joins(first_steps[0], nodes_in_order):
            self.joined = first_steps[0].results[0]
            nodes_in_order = first_steps[0].parents
        widths = [node.width for node in self.nodes]
        columns = torch.arange(sum(widths)).split(widths)
        order = torch.cat([columns[self.nodes.index(node)] for node in nodes_in_order])
        self.register_buffer("order", order.to(cut.output.device))
        self.register_buffer("placement", cut.output.new_empty(0, dtype=dtype))  # shows callers the device and type

        last_uses = {parent: step for step in steps for parent in step.parents if parent is not self.output_node}
        self.spent = {step: [node for node in set(step.parents) if last_uses.get(node) is step] for step in steps}

        for node in cut.nodes:
            node.step = None  # the encoders

    def forward(self, z: Tensor) -> Tensor:
        """The model's output for the fusion features `z` (rows, columns)."""
        if len(z) == 1:  # `squeeze()` would take the rows' axis too
            return self.forward(z.expand(2, -1))[:1]
        if self.joined:
            values = {self.joined: z.index_select(1, self.order).to(self.joined.dtype)}
        else:
            blocks = z.split([node.width for node in self.nodes], 1) if len(self.nodes) > 1 else [z]
            values = {node: _as_tensor_of(node, block) for node, block in zip(self.nodes, blocks, strict=True)}
        for step, arguments in self.steps:
            if step.results[0] is not self.joined:
                args, kwargs = _fill_template(arguments, values, len(z))
                with torch.autocast(*step.autocast, cache_enabled=False) if step.autocast else nullcontext():
                    results = results_of(step.function, args, step.function(*args, **kwargs))
                values.update(zip(step.results, results, strict=True))
                for node in self.spent[step]:  # a deep tail's activations would add up
                    del values[node]
        return values[self.output_node]


def _as_tensor_of(node: Node, block: Tensor) -> Tensor:
    """A copy of a node's columns (rows, width), in its own shape and type."""
    tensor = block.reshape(len(block), *node.row_shape)
    return (tensor.movedim(0, node.axis) if node.axis else tensor).to(node.dtype, copy=True).contiguous()


def _steps_after(cut: Cut) -> list[Step]:
    """The steps that lead from the cut to the output. Refuses a cut that something gets around."""
    reached = cut.recording.ancestors(cut.output, until=cut.nodes)
    after_cut = reached.difference(cut.nodes)
    bypassing_inputs = [min(node.sources) for node in after_cut if node.step is None]
    if bypassing_inputs:
        name = min(bypassing_inputs)
        raise CutError(f"Input {name!r} reaches the output without passing the cut.")
    if not reached.issuperset(node for node in cut.nodes if not node.is_ignored):
        raise CutError("The model's output does not depend on every tensor at the cut.")
    descendants = {node for node in cut.nodes if not node.is_companion}
    for step in cut.recording.steps:
        if descendants.intersection(step.parents):
            descendants.update(step.results)
    if descendants.intersection(node for node in cut.recording.inspected if not node.is_companion):
        raise CutError(
            "After the cut, the model reads a tensor's values in Python, as in `if x.sum() > 0`, which cannot be "
            "replayed."
        )
    needed_steps = {node.step for node in after_cut}
    return [step for step in cut.recording.steps if step in needed_steps]


def _only_joins(step: Step, nodes: list[Node]) -> bool:
    """Whether `step` just puts all of `nodes` side by side."""
    result = step.results[0]
    takes_each_once = len(step.parents) == len(nodes) and set(step.parents) == set(nodes)
    is_flat = len(result.shape) == 2 and result.width == sum(node.width for node in nodes)
    keeps_rows = all(node.axis == 0 for node in nodes) and result.shape[:1] == nodes[0].shape[:1]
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
