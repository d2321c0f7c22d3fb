"""The one operation behind every question: the head on variants of rows, with columns masked, shuffled or nudged.

Results are logits of shape (rows, variants, outputs), on the head's device. Variants are made a tile at a time and
never all stored. `DenseEvaluator` gives the same results as `Evaluator`, and saves most of the first layer's work.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fusionlens.head.dense import Layer, product
from fusionlens.head.network import HeadFunction, finite

# Numbers in the widest array of a tile. A dense tile stays in the processor's cache; a GPU wants far more at once.
_DENSE_TILE, _GENERAL_TILE, _GPU_TILE = 1 << 19, 1 << 19, 1 << 25


class Evaluator:
    """The general path, for any head. A variant holds exactly the values that it was given, never a blend."""

    def __init__(self, network: HeadFunction, width: int) -> None:
        self.network, self.tensor = network, network.tensor
        self.tile = max(64, (_GENERAL_TILE if network.device.type == "cpu" else _GPU_TILE // 8) // max(width, 64))

    def forward(self, rows: Tensor) -> Tensor:
        """One tile: (..., columns) -> (rows, outputs)."""
        return self.network(rows.flatten(0, -2))

    def plain(self, z: Tensor) -> Tensor:
        """The rows as they are: (rows, outputs)."""
        return self._tiled(z, 1, lambda r, _: self.forward(z[r]))[:, 0]

    def masked(self, z: Tensor, fill: Tensor, keep: Tensor) -> Tensor:
        """Columns outside `keep` (variants, columns) take the values of `fill` (columns,)."""
        return self._tiled(z, len(keep), lambda r, k: self.forward(torch.where(keep[k], z[r, None], fill)))

    def mirrored(self, z: Tensor, fill: Tensor, keep: Tensor) -> tuple[Tensor, Tensor]:
        """`masked` for `keep` and for its complement."""
        return self.masked(z, fill, keep), self.masked(z, fill, ~keep)

    def shuffled(self, z: Tensor, donors: Tensor, owner: Tensor) -> Tensor:
        """Variant p takes from the row's donor the columns whose `owner` is p. `owner` is sorted."""
        swap = owner == torch.arange(int(owner[-1]) + 1, device=owner.device)[:, None]
        return self._tiled(z, len(swap), lambda r, k: self.forward(torch.where(swap[k], donors[r, None], z[r, None])))

    def nudged(self, z: Tensor, offsets: Tensor) -> Tensor:
        """Each of `offsets` (variants, columns) is added to each row."""
        return self._tiled(z, len(offsets), lambda r, k: self.forward(z[r, None] + offsets[k]))

    def slopes(self, z: Tensor, value: Callable[[Tensor, slice], Tensor]) -> tuple[Tensor, Tensor] | None:
        """`value(logits, rows)` (rows,) and its gradient (rows, columns); None if the head is not differentiable."""
        values, gradients = [], []
        with torch.inference_mode(False), torch.enable_grad():
            for start in range(0, len(z), self.tile):
                rows = z[start : start + self.tile].clone().requires_grad_()
                try:
                    out = value(self._differentiable(rows), slice(start, start + self.tile))
                    gradients.append(torch.autograd.grad(out.sum(), rows)[0])
                except RuntimeError:  # the head leaves PyTorch, or detaches
                    return None
                values.append(out.detach())
        return torch.cat(values), finite(torch.cat(gradients))

    def _differentiable(self, rows: Tensor) -> Tensor:
        if self.network.takes != "tensor":
            raise RuntimeError("not a PyTorch function")
        return self.network(rows)

    @torch.no_grad()
    def _tiled(self, z: Tensor, variants: int, tile: Callable[[slice, slice], Tensor], sides: int = 1) -> Tensor:
        """Assemble `tile(rows, variants)`, which gives the logits of each side, row and variant in that order."""
        out = z.new_empty(sides, len(z), variants, self.network.outputs)
        across = max(1, min(variants, self.tile // sides))
        down = max(1, self.tile // sides // across)
        for first in range(0, variants, across):
            for top in range(0, len(z), down):
                r, k = slice(top, top + down), slice(first, first + across)
                place = out[:, r, k]
                place.copy_(tile(r, k).view(place.shape))
        return finite(out.flatten(0, 1))


class DenseEvaluator(Evaluator):
    """The first layer is linear, so it is applied to rows and to changes apart, and the results are added."""

    def __init__(self, network: HeadFunction, layers: Sequence[Layer]) -> None:
        self.network, self.tensor = network, network.tensor
        self.first, *self.later = self.layers = layers
        widest = max(max(layer.weight.shape) for layer in layers)
        self.tile = max(512, (_DENSE_TILE if network.device.type == "cpu" else _GPU_TILE) // widest)

    def forward(self, rows: Tensor) -> Tensor:
        return self._finish(self.first(rows.flatten(0, -2)))

    def mirrored(self, z: Tensor, fill: Tensor, keep: Tensor) -> tuple[Tensor, Tensor]:
        # A coalition and its complement lie opposite each other around the midpoint: one product serves both.
        signs, change, middle = keep.to(z) - 0.5, z - fill, self._enter((z + fill) / 2)

        def tile(r: slice, k: slice) -> Tensor:
            steps = change[r, None] * signs[k]
            steps = product(steps.flatten(0, 1), self.first.weight).unflatten(0, steps.shape[:2])
            both = steps.new_empty(2, *steps.shape)
            torch.add(middle[r, None], steps, out=both[0])
            torch.sub(middle[r, None], steps, out=both[1])
            return self._resume(both)

        both = self._tiled(z, len(keep), tile, sides=2)
        return both[: len(z)], both[len(z) :]

    def shuffled(self, z: Tensor, donors: Tensor, owner: Tensor) -> Tensor:
        if int(owner[-1]) + 1 < len(owner):  # some variants swap several columns
            return super().shuffled(z, donors, owner)
        start, change, weight = self._enter(z), donors - z, self.first.weight.T.contiguous()
        return self._tiled(
            z, len(owner), lambda r, k: self._resume(torch.addcmul(start[r, None], change[r, k, None], weight[k]))
        )

    def nudged(self, z: Tensor, offsets: Tensor) -> Tensor:
        start, steps = self._enter(z), product(offsets, self.first.weight)
        return self._tiled(z, len(offsets), lambda r, k: self._resume(start[r, None] + steps[k]))

    def _differentiable(self, rows: Tensor) -> Tensor:
        for layer in self.layers:
            rows = layer.activate(torch.addmm(layer.bias, rows, layer.weight.T))
        return rows

    def _enter(self, z: Tensor) -> Tensor:
        return torch.addmm(self.first.bias, z, self.first.weight.T)

    def _resume(self, entered: Tensor) -> Tensor:
        return self._finish(self.first.activate(entered.flatten(0, -2)))

    def _finish(self, values: Tensor) -> Tensor:
        for layer in self.later:
            values = layer(values)
        return values
