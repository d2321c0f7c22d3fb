"""Watch one forward pass: which operation made each tensor, and which of the model's inputs it comes from."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from fusionlens.head.splitting.batches import map_tensors, tensors_in

CONCATENATIONS = (torch.cat, torch.concat, torch.concatenate, torch.hstack, torch.column_stack)
_READS_VALUES = {"__bool__", "__float__", "__int__", "item", "tolist", "numpy", "__array__"}


@dataclass(eq=False)
class Step:
    function: Any
    arguments: Any  # (args, kwargs), with a Node in place of each tensor that the pass made
    parents: list["Node"]
    results: list["Node"] = field(default_factory=list)


@dataclass(eq=False)
class Node:
    """A tensor between two changes. Its values are kept only if the model is cut there."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    sources: frozenset[str]
    step: Step | None = None  # None for an input of the model
    value: Tensor | None = None

    @property
    def width(self) -> int:
        return torch.Size(self.shape[1:]).numel()


class Recording(TorchFunctionMode):
    """Active inside a `with` block, in its own thread only.

    Attributes:
        steps: every operation, in order.
        meetings: the nodes that come from one input alone and go into an operation with another input.
        inspected: the nodes whose values left PyTorch, for instance to decide an `if`.
    """

    def __init__(self, inputs: dict[str, Tensor]) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.meetings: list[Node] = []
        self.inspected: list[Node] = []
        self.paused = False
        self._nodes = WeakTensorKeyDictionary()  # weak, so that an encoder's activations are freed as usual
        for name, tensor in inputs.items():
            self._nodes[tensor] = Node(tuple(tensor.shape), tensor.dtype, frozenset([name]))

    def node(self, tensor: Tensor) -> Node | None:
        return self._nodes.get(tensor)

    def ancestors(self, tensor: Tensor, until: Container[Node] = ()) -> set[Node]:
        """The nodes that `tensor` was made from, and its own. The search does not pass those in `until`."""
        reached: set[Node] = set()
        waiting = list(filter(None, [self.node(tensor)]))
        while waiting:
            if (node := waiting.pop()) not in reached:
                reached.add(node)
                waiting += node.step.parents if node.step and node not in until else []
        return reached

    def keep(self, value: Any) -> list[Node]:
        """The nodes of the tensors in `value` that come from an input, with their values as they are now."""
        kept = [(node, tensor) for tensor in tensors_in(value) if (node := self.node(tensor)) and node.sources]
        self.paused = True
        for node, tensor in kept:
            node.value = tensor.clone()
        self.paused = False
        return list(dict.fromkeys(node for node, _ in kept))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.paused:
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name in ("type_as", "to") and len(args) == 2 and isinstance(args[1], Tensor):
            func, args = Tensor.to, (args[0], args[1].device, args[1].dtype)  # no values flow from the second
        if name in ("new_zeros", "new_ones") and len(args) == 2:
            like = {"dtype": args[0].dtype, "device": args[0].device}
            func, args, kwargs = getattr(torch, name.removeprefix("new_")), args[1:], like | kwargs
        given = [(node, tensor) for tensor in tensors_in((args, kwargs)) if (node := self.node(tensor))]
        sources = frozenset().union(*(node.sources for node, _ in given))
        if len(sources) > 1:
            alone = [tensor for node, tensor in given if len(node.sources) == 1 and node not in self.meetings]
            self.meetings += self.keep(alone)
        step = Step(func, map_tensors((args, kwargs), lambda one: self.node(one) or one), [node for node, _ in given])
        out = func(*args, **kwargs)
        if name in _READS_VALUES:
            self.inspected += step.parents
        for tensor in results_of(func, args, out):
            if not step.parents and any(tensor is one for one in tensors_in(args)):
                break  # a weight that `.to()` or the like handed back as it was
            step.results.append(Node(tuple(tensor.shape), tensor.dtype, sources, step))
            self._nodes[tensor] = step.results[-1]
        if step.results:
            self.steps.append(step)
        return out


def results_of(function: Any, args: Any, out: Any) -> list[Tensor]:
    """The tensors that an operation made or changed."""
    return [args[0]] if getattr(function, "__name__", "") == "__setitem__" else tensors_in(out)
