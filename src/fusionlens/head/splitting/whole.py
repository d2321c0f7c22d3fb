"""A model that has no cut, as a function of its inputs' own values side by side."""

from copy import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from fusionlens.errors import InputError
from fusionlens.head.splitting.arguments import Arguments, Feeding
from fusionlens.head.splitting.cut import Read, side_by_side
from fusionlens.head.splitting.mismatch import is_argument_mismatch

_LEAST_ROWS_AT_ONCE = 32


class WholeModel(nn.Module):
    """Runs the model's own `forward`. An input may have another shape in each batch, as a padded sequence does.

    Args:
        example: a batch that is as large as the model may be given.
        inputs: each input's tensors, in column order.
    """

    placement: Tensor

    def __init__(
        self, model: nn.Module, example: Arguments, inputs: dict[str, list[str]], feeding: Feeding, read: Read
    ) -> None:
        super().__init__()
        self._model = (model,)  # no submodule, as its precision must not become that of the features
        self._read = read
        self._rows_at_once = max(len(example), _LEAST_ROWS_AT_ONCE)
        self._empty = replace(
            example.take([0]), tensors={name: one[:0].clone() for name, one in example.tensors.items()}
        )
        self._lengths = [name for name, one in example.tensors.items() if name in feeding.companions and one.ndim == 1]
        self._codes = feeding.companions | {
            name for name, one in example.tensors.items() if not one.is_floating_point()
        }
        self._shapes: dict[tuple[str, int], list[torch.Size]] = {}  # by input and width
        self.inputs = inputs
        features, self.widths = self.flattened(example.take([0]).placed(model))
        self.register_buffer("placement", features[:0].clone())  # shows callers the device and type

    def flattened(self, batch: Arguments) -> tuple[Tensor, tuple[int, ...]]:
        """A batch as features (rows, columns), and each input's width in it."""
        widths = []
        for name, members in self.inputs.items():
            shapes = [batch.tensors[member].shape[1:] for member in members]
            widths.append(sum(shape.numel() for shape in shapes))
            if self._shapes.setdefault((name, widths[-1]), shapes) != shapes:
                raise InputError(f"Input {name!r} comes in two shapes of the same size. Give it one shape.")
        return side_by_side(batch.tensors[member] for members in self.inputs.values() for member in members), tuple(
            widths
        )

    def discrete(self, name: str, width: int) -> np.ndarray:
        """True for each of an input's columns that holds codes, lengths or a mask: (width,)."""
        return np.repeat(
            [one in self._codes for one in self.inputs[name]], [s.numel() for s in self._shapes[name, width]]
        )

    def for_widths(self, widths: tuple[int, ...]) -> "WholeModel":
        """The model for rows whose inputs have these widths, each of which `flattened` has seen."""
        if any(key not in self._shapes for key in zip(self.inputs, widths, strict=True)):
            raise InputError("These features did not come from this model's `encode`.")
        model = copy(self)
        model.widths = widths
        return model

    def forward(self, z: Tensor) -> Tensor:
        """The model's prediction (rows, outputs) for the features `z` (rows, columns)."""
        return torch.cat([self._run(rows) for rows in z.split(self._rows_at_once)])

    def _run(self, z: Tensor) -> Tensor:
        if len(z) == 1 and not self._empty.one_by_one:  # `squeeze()` would take the rows' axis too
            return self._run(z.expand(2, -1))[:1]
        names = [member for members in self.inputs.values() for member in members]
        shapes = [shape for key in zip(self.inputs, self.widths, strict=True) for shape in self._shapes[key]]
        blocks = z.split([shape.numel() for shape in shapes], 1)
        tensors = {
            name: block.reshape(len(z), *shape).to(self._empty.tensors[name].dtype)
            for name, shape, block in zip(names, shapes, blocks, strict=True)
        }
        # Packing wants the longest sequence first, unless it is told otherwise.
        lengths = tensors[self._lengths[0]] if self._lengths else z.new_zeros(len(z))
        order = lengths.argsort(descending=True, stable=True)
        batch = self._empty.with_tensors({name: tensor[order] for name, tensor in tensors.items()})
        try:
            out = batch.predict(self._model[0], self._read)
        except Exception as error:  # the user's code may raise anything
            varying = [name for name in self.inputs if sum(name == key[0] for key in self._shapes) > 1]
            if len(varying) < 2 or isinstance(error, InputError) or not is_argument_mismatch(error):
                raise
            raise InputError(
                f"The model cannot take {' and '.join(varying)} from different batches ({error}). If they must have "
                f"the same length, make them one input, as in `inputs={{'series': {varying}}}`."
            ) from error
        return out.to(z.device)[order.argsort()]
