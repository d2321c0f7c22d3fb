"""Gradients from chosen layers onwards, in a pass that keeps none before them. No hook is set on the model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fusionlens.head.splitting.batches import map_tensors, tensors_in
from fusionlens.heat_maps.grids import Grid
from fusionlens.heat_maps.layers import Layers, NoLayerError, Operation, Place


@dataclass(frozen=True)
class Evidence:
    """How far each position moves the log-odds, beyond what the picture's average position would.

    Attributes:
        cells: for each grid, the values (rows, cells down, cells across).
    """

    cells: dict[Grid, np.ndarray]

    def spread(self, rows: int, shape: tuple[int, int]) -> np.ndarray:
        """The evidence over pictures of this shape: (rows, height, width)."""
        total = np.zeros((rows, *shape), np.float32)
        for grid, values in self.cells.items():
            total += grid.spread(values, shape)
        return total


class Taps(TorchFunctionMode):
    """Active inside a `with` block, in its own thread only, around one pass without gradients.

    What follows the layers is differentiable even where the model itself says `no_grad` or `detach`, as one with a
    frozen backbone does.
    """

    def __init__(self, layers: Layers) -> None:
        super().__init__()
        self.layers = layers
        self._names = {name for (name, _), _ in layers.grids}
        self._seen: Counter[Operation] = Counter()
        self._activations: dict[Place, Tensor] = {}
        # By a tensor's identity: that tensor, and what later operations get in its place.
        self._stand_ins: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "").strip("_")
        if self._stand_ins:
            args, kwargs = self._substituted(args, kwargs)
        if self._activations and any(tensor.grad_fn for tensor in tensors_in((args, kwargs))):
            func = _held_layer_norm if func is functional.layer_norm else func
            out = args[0] if name == "detach" else _with_gradient(func, args, kwargs)
        else:
            out = func(*args, **kwargs)
        if name in self._names and isinstance(out, Tensor):
            operation = name, tuple(out.shape[1:])
            place = operation, self._seen[operation]
            self._seen[operation] += 1
            if place in self.layers.grids:
                return self._tapped(place, out, in_place=bool(args) and out is args[0])
        return out

    def evidence(self, outputs: Tensor, directions: Tensor) -> Evidence:
        """The evidence for the sum of `outputs` times `directions`, which are both (rows, columns).

        It is gradient times activation, as in HiResCAM (Draelos and Carin 2020). It can be asked for again.

        Raises:
            NoLayerError: if the pass missed a layer, or no gradient reaches any.
        """
        activations = self._activations
        if not self.layers.grids:  # the model never reads the image
            return Evidence({})
        if len(activations) < len(self.layers.grids) or any(len(one) != len(outputs) for one in activations.values()):
            raise NoLayerError("the model takes other steps for other rows")
        if not outputs.requires_grad:
            raise NoLayerError("the model has no gradient")
        cells: dict[Grid, np.ndarray] = {}
        tensors = list(activations.values())
        gradients = torch.autograd.grad(outputs, tensors, directions.to(outputs), True, materialize_grads=True)
        for (place, activation), gradient in zip(activations.items(), gradients, strict=True):
            grid = self.layers.grids[place]
            positions = grid.positions(activation.detach()).float()
            unusual = positions - positions.mean((1, 2), keepdim=True)
            values = (unusual * grid.positions(gradient)).sum(-1).float().cpu().numpy()
            cells[grid] = cells.get(grid, 0) + np.nan_to_num(values, posinf=0, neginf=0)
        return Evidence(cells)

    def _tapped(self, place: Place, out: Tensor, in_place: bool) -> Tensor:
        """A copy of `out` for the rest of the pass, which may change it in place."""
        with torch.inference_mode(False), torch.enable_grad():
            continues = self.layers.in_series and out.grad_fn is not None
            activation = out.clone() if continues else out.detach().clone().requires_grad_()
            copy = activation.clone()
        self._activations[place] = activation
        if in_place:  # the model may go on with the tensor that it had, and not with what the operation returns
            self._stand_ins[id(out)] = out, copy
        return copy

    def _substituted(self, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if not any(id(tensor) in self._stand_ins for tensor in tensors_in((args, kwargs))):
            return args, kwargs
        return map_tensors((args, kwargs), lambda tensor: self._stand_ins.get(id(tensor), (None, tensor))[1])


def _held_layer_norm(
    vectors: Tensor, shape: Sequence[int], weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """`layer_norm`, with no gradient through its divisor (Ali and others 2022).

    More of what dominates a vector leaves its normalised form as it is. So the true gradient at a clear finding is near
    zero, and has either sign.
    """
    axes = tuple(range(-len(shape), 0))
    variance = vectors.detach().float().var(axes, correction=0, keepdim=True)
    scaled = (vectors - vectors.mean(axes, keepdim=True)) * torch.rsqrt(variance + eps).to(vectors.dtype)
    scaled = scaled if weight is None else scaled * weight
    return scaled if bias is None else scaled + bias


def _with_gradient(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run an operation so that it is differentiable, also inside `no_grad` or `inference_mode`."""
    with torch.inference_mode(False), torch.enable_grad():
        if any(tensor.is_inference() for tensor in tensors_in((args, kwargs))):
            if func is Tensor.__setitem__:  # the model would never see what was written to a copy
                raise NoLayerError("the model has no gradient")
            args, kwargs = map_tensors((args, kwargs), lambda one: one.clone() if one.is_inference() else one)
        return func(*args, **kwargs)
