"""Follow an image's positions through a recorded forward pass, whatever library the network comes from."""

from dataclasses import replace
from math import ceil
from typing import Any

from fusionlens.head.splitting.recording import CONCATENATIONS, Node, Recording, Step
from fusionlens.heat_maps.grids import MOST_COLOURS, Axis, Grid

# The parameters of sliding windows after their input, in order.
_WINDOWS = {
    "conv2d": ("weight", "bias", "stride", "padding", "dilation"),
    "max_pool2d": ("kernel_size", "stride", "padding", "dilation"),
    "avg_pool2d": ("kernel_size", "stride", "padding"),
}
_RESAMPLING = {"adaptive_avg_pool2d", "adaptive_max_pool2d", "interpolate", "conv_transpose2d", "pixel_shuffle"}
_ON_LAST_AXIS = {"linear", "layer_norm", "rms_norm"}
_REARRANGING = {"permute", "transpose", "swapaxes", "movedim", "view", "reshape", "roll", "gather", "rot90"}


def grids_in(recording: Recording, image: Node, shape: tuple[int, int]) -> dict[Node, Grid]:
    """The positions in each tensor that comes from `image`, a picture of this (height, width)."""
    grids = {image: Grid(Axis(shape[0]), Axis(shape[1]))}
    for step in recording.steps:
        parents = [parent for parent in step.parents if parent in grids]
        for node in step.results if parents else ():
            grid = _grid_after(step, node, {parent: grids[parent] for parent in parents})
            has_rows = node.shape[:1] == image.shape[:1]
            grids[node] = grid if has_rows else replace(grid, form=None)
    return grids


def _grid_after(step: Step, node: Node, parents: dict[Node, Grid]) -> Grid:
    """The positions in `node`, which `step` made from `parents`."""
    parent, before = max(parents.items(), key=lambda pair: (pair[1].form is not None, pair[1].cells))
    if len(node.shape) == 4 and len(parent.shape) == 4 and (planes := _planes_after(step, node, parent, before)):
        return replace(planes, form="planes") if planes.cells > 1 else replace(before, form=None)
    if step.function in CONCATENATIONS and len(node.shape) == 3 and (joined := _joined(step, node, parent, before)):
        return joined
    for other, grid in parents.items():
        if grid.form and step.name not in _REARRANGING and _has_same_positions(node, other, grid):
            return grid
    on_last_axis = _on_last_axis(node, before) if step.name in _ON_LAST_AXIS else None
    return on_last_axis or replace(before, form=None)


def _has_same_positions(node: Node, other: Node, grid: Grid) -> bool:
    """Whether the two have the same shape, but for the number of channels."""
    axes = slice(2, None) if grid.form == "planes" else slice(1, -1)
    return len(node.shape) == len(other.shape) and node.shape[axes] == other.shape[axes]


def _planes_after(step: Step, node: Node, parent: Node, before: Grid) -> Grid | None:
    """The positions after an operation on the last two axes; None if `step` is no such operation."""
    height, width = node.shape[2:]
    if step.name in _RESAMPLING:
        return before.resampled(height, width)
    given = before.resampled(*parent.shape[2:])
    moves = None
    if step.name in _WINDOWS:
        moves = _window_moves(step)
    elif before.form == "planes" or (parent.shape[2:] == before.shape and parent.shape[1] <= MOST_COLOURS):
        moves = _cropping_moves(step, parent)
    if moves is None:
        return None
    return Grid(given.down.strided(height, *moves[0]), given.across.strided(width, *moves[1]))


def _window_moves(step: Step) -> list[tuple[float, int]]:
    """For each of the two axes, the cell on which a sliding window starts out centred, and its stride."""
    args, kwargs = step.arguments
    options = dict(zip(_WINDOWS[step.name], args[1:], strict=False)) | kwargs
    kernel = _pair(options["weight"].shape[2:] if "weight" in options else options["kernel_size"])
    stride = _pair(options.get("stride") or options.get("kernel_size", 1))
    reach = [gap * (size - 1) / 2 for gap, size in zip(_pair(options.get("dilation", 1)), kernel, strict=True)]
    setting = options.get("padding", 0)
    padding = [int(half) for half in reach] if setting == "same" else _pair(0 if setting == "valid" else setting)
    return [(_first_centre(reach[axis], padding[axis], stride[axis]), stride[axis]) for axis in range(2)]


def _first_centre(reach: float, padding: int, stride: int) -> float:
    """The cell on which a sliding window's first result is centred.

    A strided window that is padded by its reach starts on the first cell, and not in the middle of its stride. In a
    ResNet that adds up to 16 pixels, of which training undoes about half: see docs/methods/heat-maps.md.
    """
    if padding and padding == reach:
        return (stride - 1) / 4
    return reach - padding


def _cropping_moves(step: Step, parent: Node) -> list[tuple[float, int]] | None:
    """As `_window_moves`, for padding, slicing and mirroring."""
    args, kwargs = step.arguments
    rest = [*args[1:], *kwargs.values()]
    if step.name == "pad" and len(rest[0]) == 4:
        left, _, top, _ = rest[0]
        return [(-top, 1), (-left, 1)]
    if step.name == "flip":
        axes = {axis % 4 for part in rest for axis in _pair(part)}
        return [(parent.shape[axis] - 1, -1) if axis in axes else (0, 1) for axis in (2, 3)]
    if step.name == "getitem" and isinstance(index := rest[0], tuple) and (len(index) == 4 or index[0] is Ellipsis):
        last_two = [slice(None) if part is Ellipsis else part for part in index[-2:]]
        if len(last_two) == 2 and all(isinstance(part, slice) for part in last_two):
            return [part.indices(size)[::2] for part, size in zip(last_two, parent.shape[2:], strict=True)]
    return None


def _pair(value: Any) -> list[int]:
    values = list(value) if isinstance(value, tuple | list) else [value]
    return values * 2 if len(values) == 1 else values


def _joined(step: Step, node: Node, parent: Node, before: Grid) -> Grid | None:
    """The positions among tokens that others were put beside, such as a class token or a table's."""
    own = _as_tokens(parent.shape[1], before)
    if own is None or node.shape[1] == parent.shape[1]:
        return None
    args, kwargs = step.arguments
    parts = list(args[0] if args else kwargs["tensors"])
    place = next(position for position, part in enumerate(parts) if part is parent)
    first_token = own.first_token + sum(part.shape[1] for part in parts[:place])
    return replace(own, first_token=first_token, tokens=node.shape[1])


def _on_last_axis(node: Node, before: Grid) -> Grid | None:
    """The positions in a tensor whose last axis is the channels."""
    if len(node.shape) == 3:
        return _as_tokens(node.shape[1], before)
    if len(node.shape) == 4 and node.shape[1:3] in _merged_shapes(before):
        return replace(before.resampled(*node.shape[1:3]), form="vectors")
    return None


def _as_tokens(count: int, before: Grid) -> Grid | None:
    """The positions among so many tokens: those of `before`, or square patches of them."""
    if count == before.tokens:
        return replace(before, form="tokens")
    for height, width in _merged_shapes(before):
        if height * width == count:
            return replace(before.resampled(height, width), form="tokens", tokens=count)
    return None


def _merged_shapes(grid: Grid) -> list[tuple[int, int]]:
    """The shapes that come of merging square patches of cells, as long as several are left."""
    height, width = grid.shape
    return [(ceil(height / side), ceil(width / side)) for side in range(1, min(height, width))]
