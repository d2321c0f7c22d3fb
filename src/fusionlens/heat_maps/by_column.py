"""The evidence for each fusion column behind a pooled, frozen encoder. One pass serves every row and outcome."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from fusionlens.heat_maps.branches import BranchImage, picture_inputs
from fusionlens.heat_maps.grids import Grid
from fusionlens.heat_maps.layers import NoLayerError
from fusionlens.heat_maps.taps import Evidence, Taps
from fusionlens.models import FittedModel
from fusionlens.models.devices import exact_convolutions
from fusionlens.progress import progress

_MOST_COLUMNS = 32  # of an image at the fusion layer; each costs a gradient through the pooling


class ColumnEvidence:
    """Patient data: the evidence in one input's files, each of which passes through the encoder at most once.

    Args:
        models: that share the input's frozen encoder, such as those of a study's outcomes.

    Attributes:
        image: the first model's, whose encoder is the one that runs.
    """

    def __init__(self, models: Sequence[FittedModel], name: str) -> None:
        images = [BranchImage(model, name) for model in models]
        self.image = images[0]
        self._branches = [image.branch for image in images]
        self._by_file: dict[int, dict[Grid, np.ndarray]] = {}  # (models, columns, cells down, cells across)

    @classmethod
    def of_inputs(cls, models: Sequence[FittedModel]) -> dict[str, "ColumnEvidence"]:
        """One for each of the models' images that allows it, with no file run yet."""
        by_input = {}
        for name, spec in picture_inputs(models[0]).items():
            if spec.frozen and spec.width <= _MOST_COLUMNS:
                evidence = cls(models, name)
                with suppress(NoLayerError):  # `cohort_maps` then says why there is no map
                    if evidence.image.layers.is_pooled:
                        by_input[name] = evidence
        return by_input

    def listening_encoder(self) -> torch.nn.Module:
        """The encoder, for a caller who runs it once over all files in their order. Their evidence is then kept."""
        encoder = self.image.frozen_encoder
        encoder.forward = lambda pixels: self._run(pixels, len(self._by_file) + np.arange(len(pixels)))
        return encoder

    def along(self, directions: Tensor, model: int, pixels: np.ndarray, files: np.ndarray) -> Evidence:
        """The evidence in these `files` of `pixels`, along `directions` (files, columns) of the model at that place."""
        device = self.image.model.device
        size = self.image.spec.batch_size(device)
        new = np.setdiff1d(files, list(self._by_file))
        for start in progress(range(0, len(new), size), f"Mapping {self.image.name}"):
            batch = new[start : start + size]
            with torch.no_grad(), exact_convolutions():
                self._run(torch.from_numpy(pixels[batch]).to(device), batch)
        cells = {}
        for grid in self._by_file[files[0]]:
            by_column = np.stack([self._by_file[file][grid][model] for file in files])
            cells[grid] = np.einsum("fcyx,fc->fyx", by_column, directions.cpu().numpy())
        return Evidence(cells)

    def _run(self, pixels: Tensor, files: np.ndarray) -> Tensor:
        """The encoder's features of a batch, whose evidence is kept."""
        encoder = self.image.frozen_encoder
        with Taps(self.image.layers) as taps:
            features = type(encoder).forward(encoder, pixels)
            outputs = [branch(features) for branch in self._branches]
        with torch.inference_mode(False):
            units = torch.eye(self.image.spec.width)
            parts = [taps.evidence(columns, unit.expand_as(columns)).cells for columns in outputs for unit in units]
        for grid in parts[0]:
            values = np.stack([part[grid] for part in parts], 1).reshape(len(files), len(outputs), -1, *grid.shape)
            for file, own in zip(files.tolist(), values, strict=True):
                self._by_file.setdefault(file, {})[grid] = own
        return features.detach()
