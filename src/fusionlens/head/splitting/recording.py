"""Watch one forward pass: which operation made each tensor, and which of the model's inputs it comes from."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from fusionlens.head.splitting.batches import map_tensors, tensors_in

CONCATENATIONS = (torch.cat, torch.concat, torch.concatenate, torch.hstack, torch.column_stack)
_READS_VALUES = {"__bool__", "__float__", "__int__", "item", "tolist", "numpy", "__array__"}
_READS_VALUES |= {"__index__", "__contains__", "equal", "allclose", "is_nonzero"}


@dataclass(eq=False)
class Step:
    """One PyTorch operation of the pass."""

    function: Any
    arguments: Any  # (args, kwargs), with a Node in place of each tensor that the pass made
    parents: list["Node"]
    autocast: tuple[str, torch.dtype] | None  # the kind of device and the type, if it ran under autocast
    results: list["Node"] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The operation's name, which is the same in place and as an operator: "add"."""
        return getattr(self.function, "__name__", "").strip("_")


@dataclass(eq=False)
class Node:
    """A tensor between two changes. Its values are kept only if the model is cut there."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    sources: frozenset[str]  # the names of the model's inputs that it comes from
    step: Step | None = None  # None for an input of the model
    value: Tensor | None = None
    is_companion: bool = False  # whether it comes from nothing but lengths and masks
    is_ignored: bool = False  # whether it stands for an input that the model does not use
    axis: int = 0  # that counts the rows; known only at the cut

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.shape[: self.axis] + self.shape[self.axis + 1 :]

    @property
    def width(self) -> int:
        return torch.Size(self.row_shape).numel()


class Recording(TorchFunctionMode):
    """Active inside a `with` block, in its own thread only.

    Args:
        tensors: those that the model is given, by name.
        input_of: each tensor's input, where that is not its own name.
        companions: the tensors that are lengths or masks.

    Attributes:
        given: the nodes of `tensors`, by name.
        steps: every operation, in order.
        meetings: the nodes that come from one input alone and go into an operation with another input.
        inspected: the nodes whose values left PyTorch, for instance to decide an `if`.
        companions: the nodes of the lengths and masks as they were given, with their values.
    """

    def __init__(
        self, tensors: dict[str, Tensor], input_of: Mapping[str, str] | None = None, companions: Container[str] = ()
    ) -> None:
        super().__init__()
        self.given: dict[str, Node] = {}
        self.steps: list[Step] = []
        self.meetings: list[Node] = []
        self.inspected: list[Node] = []
        self.companions: list[Node] = []
        self.paused = False
        self._nodes = WeakTensorKeyDictionary()  # weak, so that an encoder's activations are freed as usual
        self._device_types = {tensor.device.type for tensor in tensors.values()}
        for name, tensor in tensors.items():
            sources = frozenset([(input_of or {}).get(name, name)])
            node = self.given[name] = self._nodes[tensor] = Node(tuple(tensor.shape), tensor.dtype, sources)
            if name in companions:
                node.is_companion, node.value = True, tensor.clone()
                self.companions.append(node)

    def node(self, tensor: Tensor) -> Node | None:
        """The node of `tensor` as it is now. None for one that the pass did not make, such as a weight."""
        return self._nodes.get(tensor)

    def ancestors(self, tensor: Tensor, until: Container[Node] = ()) -> set[Node]:
        """The nodes that `tensor` was made from, and its own. The search does not pass those in `until`."""
        start = self.node(tensor)
        return self.upstream([start] if start else [], until)

    @staticmethod
    def upstream(nodes: Iterable[Node], until: Container[Node] = ()) -> set[Node]:
        """These nodes, and all that they were made from. The search does not pass those in `until`."""
        reached: set[Node] = set()
        waiting = list(nodes)
        while waiting:
            node = waiting.pop()
            if node in reached:
                continue
            reached.add(node)
            if node.step and node not in until:
                waiting.extend(node.step.parents)
        return reached

    def nodes_in(self, value: Any) -> list[Node]:
        """The nodes of the tensors in `value` that come from an input."""
        return list(dict.fromkeys(node for node, _ in self._recorded_in(value) if node.sources))

    def keep(self, value: Any) -> list[Node]:
        """The nodes of the tensors in `value` that come from an input, with their values as they are now."""
        kept = [(node, tensor) for node, tensor in self._recorded_in(value) if node.sources]
        self.paused = True
        for node, tensor in kept:
            node.value = tensor.clone()
        self.paused = False
        return list(dict.fromkeys(node for node, _ in kept))

    def _recorded_in(self, value: Any) -> list[tuple[Node, Tensor]]:
        """Each tensor in `value` that has a node, with that node."""
        return [(node, tensor) for tensor in tensors_in(value) if (node := self.node(tensor))]

    def _autocast(self) -> tuple[str, torch.dtype] | None:
        enabled = (kind for kind in self._device_types if torch.is_autocast_enabled(kind))
        return next(((kind, torch.get_autocast_dtype(kind)) for kind in enabled), None)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.paused:
            return func(*args, **kwargs)
        func, args, kwargs = _without_lender(func, args, kwargs)
        operands = self._recorded_in((args, kwargs))
        parents = [node for node, _ in operands]
        sources = frozenset().union(*(node.sources for node in parents))
        if len(sources) > 1:
            unmixed = [tensor for node, tensor in operands if len(node.sources) == 1 and node not in self.meetings]
            self.meetings += self.keep(unmixed)
        arguments = map_tensors((args, kwargs), lambda tensor: self.node(tensor) or tensor)
        step = Step(func, arguments, parents, self._autocast())
        is_companion = bool(sources) and all(node.is_companion for node in parents if node.sources)

        out = func(*args, **kwargs)
        if getattr(func, "__name__", "") in _READS_VALUES:
            self.inspected += parents
        for tensor in results_of(func, args, out):
            if not parents and any(tensor is argument for argument in tensors_in(args)):
                break  # a weight that `.to()` or the like handed back as it was
            node = Node(tuple(tensor.shape), tensor.dtype, sources, step, is_companion=is_companion)
            step.results.append(node)
            self._nodes[tensor] = node
        if step.results:
            self.steps.append(step)
        return out


def _without_lender(func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """The same operation without a tensor that only lends its type and device, as no values flow from that one."""
    name = getattr(func, "__name__", "")
    if name in ("type_as", "to") and len(args) == 2 and isinstance(args[1], Tensor):
        tensor, lender = args
        return Tensor.to, (tensor, lender.device, lender.dtype), kwargs
    if name in ("new_zeros", "new_ones") and len(args) == 2:
        lender, shape = args
        factory = getattr(torch, name.removeprefix("new_"))
        return factory, (shape,), {"dtype": lender.dtype, "device": lender.device} | kwargs
    return func, args, kwargs


def results_of(function: Any, args: Any, out: Any) -> list[Tensor]:
    """The tensors that an operation made or changed."""
    return [args[0]] if getattr(function, "__name__", "") == "__setitem__" else tensors_in(out)
