"""The evidence in one image of a user's PyTorch model."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fusionlens.attribution.game import log_odds
from fusionlens.errors import InputError
from fusionlens.head import FusionHead, WideHead
from fusionlens.head.faults import is_machine_fault
from fusionlens.head.network import logits_from
from fusionlens.head.splitting.arguments import Arguments
from fusionlens.head.splitting.cut import recording_of
from fusionlens.head.splitting.encoder import Encoder
from fusionlens.head.splitting.separation import moved_inputs
from fusionlens.heat_maps.effects import directions
from fusionlens.heat_maps.grids import Axis, Grid, as_planes
from fusionlens.heat_maps.layers import Layers, NoLayerError, find_layers
from fusionlens.heat_maps.taps import Evidence, Taps

_HIDDEN_CELLS = 8  # a side, for occlusion


class SplitImage:
    """One image input of a model that is split, or run whole.

    Args:
        name: the input, as `head` knows it.
        example: a batch. All others must have pictures of its size.

    Attributes:
        shape: the pictures' height and width.

    Raises:
        InputError: if there is no such input, or it is not one flat picture a row.
    """

    def __init__(self, encoder: Encoder, head: FusionHead | WideHead, name: str, example: Arguments) -> None:
        head.layout.mask([name])
        self.encoder, self.head, self.name = encoder, head, name
        self._example = example.examples()
        self._argument = self._find_argument()
        _, _, height, width = self.planes(example).shape
        self.shape = height, width
        self._layers: Layers | None = None

    def planes(self, batch: Arguments) -> Tensor:
        """A view of the batch's pictures: (rows, channels, height, width)."""
        return as_planes(batch.tensors[self._argument])

    def by_gradient(self, batch: Arguments, z: np.ndarray | None = None) -> tuple[Evidence, np.ndarray]:
        """A batch's evidence, from one pass.

        Args:
            z: the batch's checked rows for `head`, if they are at hand.

        Returns:
            The evidence, and the checked rows.

        Raises:
            NoLayerError: if the model has no layer to read, or no gradient.
        """
        rows = len(batch)
        if self.encoder.wide and z is None:
            z = self.checked_rows(batch)
        if rows == 1:  # `squeeze()` would take the rows' axis too
            evidence, z = self.by_gradient(batch.take([0, 0]), None if z is None else z[[0, 0]])
            return Evidence({grid: values[:1] for grid, values in evidence.cells.items()}), z[:1]
        self._layers = self._layers or self._find_layers()
        try:
            with torch.inference_mode(False):
                return self._evidence(Taps(self._layers), replace(batch, one_by_one=False), z)
        except RuntimeError as error:  # any fault that is the model's own shows in a plain pass too
            if is_machine_fault(error):
                raise
            raise NoLayerError("the model has no gradient") from error

    def by_occlusion(self, batch: Arguments) -> Evidence:
        """The fall in log-odds when each of 64 squares takes the picture's mean colour (Zeiler and Fergus 2014)."""
        intact = self._logits(batch)
        explained = intact.argmax(1)
        height, width = self.shape
        grid = Grid(Axis(min(_HIDDEN_CELLS, height)), Axis(min(_HIDDEN_CELLS, width)))
        down = np.linspace(0, height, grid.down.cells + 1).round().astype(int)
        across = np.linspace(0, width, grid.across.cells + 1).round().astype(int)
        colours = self.planes(batch).double().mean((2, 3), keepdim=True)
        logits = [intact]
        for row, column in np.ndindex(grid.shape):
            hidden = batch.with_tensors({self._argument: batch.tensors[self._argument].clone()})
            self.planes(hidden)[..., down[row] : down[row + 1], across[column] : across[column + 1]] = colours
            logits.append(self._logits(hidden))
        odds = log_odds(torch.stack(logits, 1), explained)
        return Evidence({grid: (odds[:, :1] - odds[:, 1:]).unflatten(1, grid.shape).cpu().numpy()})

    def checked_rows(self, batch: Arguments) -> np.ndarray:
        """The batch as `head` takes it."""
        return self.head.rows(self.encoder.rows(batch)).z

    def _evidence(self, taps: Taps, batch: Arguments, z: np.ndarray | None) -> tuple[Evidence, np.ndarray]:
        if isinstance(self.head, FusionHead):
            with taps:
                columns = self.encoder.cut_of(batch).take_features()
                own_columns = columns[:, self.head.layout.slices[self.name]]
            z = self.head.rows(columns.detach().cpu().numpy()).z if z is None else z
            return taps.evidence(own_columns, directions(self.head, z, self.name)), z
        assert z is not None
        with taps:
            logits = self._logits(batch)
            odds = log_odds(logits[:, None], logits.argmax(1))
        return taps.evidence(odds, torch.ones_like(odds)), z

    def _logits(self, batch: Arguments) -> Tensor:
        if len(batch) == 1 and not batch.one_by_one:
            return self._logits(batch.take([0, 0]))[:1]
        return logits_from(batch.predict(self.encoder.model, self.encoder.read).float(), self.head.output)

    def _find_layers(self) -> Layers:
        encoder, example = self.encoder, self._example
        if not encoder.can_be_watched(example):
            raise NoLayerError("the model is TorchScript, or takes only one row at a time")
        if isinstance(self.head, FusionHead):
            cut = encoder.cut_of(example)
            recording, ends = cut.recording, cut.nodes
        else:
            placed = example.placed(encoder.model)
            with recording_of(placed, encoder.feeding) as recording:
                output = encoder.read(placed.run(encoder.model), len(placed))
            ends = recording.nodes_in(output)
        image = recording.given[self._argument]
        if not any(image.sources <= node.sources for node in ends):  # a cut has a node even for an unused input
            raise NoLayerError("the image cannot be followed through the model")
        pictures = [node for node in recording.given.values() if len(node.shape) in (4, len(image.shape))]
        others = frozenset().union(*(node.sources for node in pictures)) - image.sources
        return find_layers(recording, image, self.shape, ends, others)

    def _find_argument(self) -> str:
        """The name of the tensor that holds the input's pictures."""
        encoder, tensors = self.encoder, self._example.tensors
        members = encoder.inputs.get(self.name)
        if members is None:  # the input was named by its branch or its columns, and not by its argument
            layout = self.head.layout
            members = [
                one for one in tensors if self.name in moved_inputs(encoder.features, self._example, [one], layout)
            ]
        members = [one for one in members if one not in encoder.feeding.companions]
        pictures = [one for one in members if tensors[one].ndim in (3, 4)]
        if len(pictures) != 1:
            shapes = " and ".join(str(tuple(tensors[one].shape[1:])) for one in members) or "none"
            raise InputError(
                f"A heat map needs one flat picture a row, such as (channels, height, width). A row of {self.name!r} "
                f"has shape {shapes}."
            )
        return pictures[0]
