"""Choose the layers at which an image's evidence is read: the last ones that still know where things are."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from fusionlens.head.splitting.recording import Node, Recording, Step
from fusionlens.heat_maps.grids import Grid
from fusionlens.heat_maps.tracking import grids_in

Operation = tuple[str, tuple[int, ...]]  # its name, and the shape of one row of its result
Place = tuple[Operation, int]  # with the number of its like that came before it in the pass

_LEAST_SIDE = 4  # cells; a coarser layer says little of where
_LAST_BLOCKS = 2  # of attention; in earlier ones, gradient times activation is mostly noise
_ATTENTION = {"scaled_dot_product_attention", "multi_head_attention_forward", "softmax"}
# What these are given shows the positions better than what they return.
_POOLING = {"avg_pool2d", "max_pool2d", "adaptive_avg_pool2d", "adaptive_max_pool2d", "pad"}
_COPYING = {"to", "type_as", "clone", "contiguous", "detach", "setitem"}  # which may differ from pass to pass
_COSTLY = _ATTENTION | {"conv2d"}


class NoLayerError(Exception):
    """The model has no layer at which a gradient shows an image's positions. The message says why."""


@dataclass(frozen=True)
class Layers:
    """Where to read one image's evidence.

    Attributes:
        grids: the positions at each place.
        in_series: whether the gradient must pass through the later places to the earlier ones.
        is_pooled: whether nothing costly follows them, so that a gradient is all but free.
    """

    grids: dict[Place, Grid]
    in_series: bool
    is_pooled: bool


def find_layers(
    recording: Recording, image: Node, shape: tuple[int, int], ends: Iterable[Node], other_images: Collection[str] = ()
) -> Layers:
    """The layers between a picture of this (height, width) and the tensors `ends`, in a pass on several rows.

    Args:
        other_images: the inputs that must not have been mixed in, as their evidence would pass for this image's.

    Raises:
        NoLayerError: if there is none.
    """
    grids = grids_in(recording, image, shape)
    places = _places(recording.steps)
    reached = [end for end in ends if end in grids]
    least_side = min(_LEAST_SIDE, min(shape) // _LEAST_SIDE)

    def is_readable(node: Node) -> bool:
        grid = grids[node]
        is_own = node in places and node.sources.isdisjoint(other_images)
        return is_own and grid.form is not None and min(grid.shape) >= least_side

    def last_before(starts: Iterable[Node], is_wanted: Callable[[Node], bool]) -> list[Node]:
        wanted = {node for node in grids if is_wanted(node)}
        upstream = recording.upstream(starts, until=wanted)
        return [node for node in grids if node in upstream and node in wanted]

    nodes = last_before(reached, is_readable)
    if reached and not nodes:
        raise NoLayerError("none of the model's layers holds the positions of that image alone")

    def is_entrance(node: Node) -> bool:
        is_projection = node.step is not None and node.step.name == "linear"
        return is_readable(node) and grids[node].has_other_tokens and not is_projection

    # A class token takes from the positions in the attention blocks. After the last one, they count for nothing.
    if any(grids[node].has_other_tokens for node in nodes):
        attending = [node for node in recording.upstream(nodes) if node.step and node.step.name in _ATTENTION]
        nodes = last_before(attending, is_entrance)[-_LAST_BLOCKS:] + nodes
        return Layers({places[node]: grids[node] for node in nodes}, in_series=True, is_pooled=False)
    behind = recording.upstream(reached, until=set(nodes)).difference(nodes)
    is_pooled = not any(node.step and node.step.name in _COSTLY for node in behind if node in grids)
    return Layers({places[node]: grids[node] for node in nodes}, in_series=False, is_pooled=is_pooled)


def _places(steps: Iterable[Step]) -> dict[Node, Place]:
    """How to know each step's result again in another pass, for the steps at which evidence may be read."""
    seen: Counter[Operation] = Counter()
    places = {}
    for step in steps:
        if len(step.results) == 1 and step.name not in _POOLING | _COPYING:
            operation = step.name, step.results[0].shape[1:]
            places[step.results[0]] = operation, seen[operation]
            seen[operation] += 1
    return places
