"""Keep the evidence from the pass that encodes a cohort, so that maps need no second one through a frozen encoder."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from fusionlens.cohort import Cohort
from fusionlens.heat_maps.branches import BranchImage, picture_inputs
from fusionlens.heat_maps.grids import Grid
from fusionlens.heat_maps.layers import NoLayerError
from fusionlens.heat_maps.taps import Evidence, Taps
from fusionlens.inputs import file_inputs
from fusionlens.models import FittedModel, FrozenFeatures, Model, encode_frozen
from fusionlens.models.frozen import frozen_network

_MOST_COLUMNS = 32  # of an image at the fusion layer; each costs a gradient through the pooling


@dataclass(frozen=True)
class FirstPass:
    """Patient data: what a model's frozen encoders made of a cohort's files.

    Attributes:
        frozen: for the model's `encode`; None for a model that FusionLens did not train.
        by_column: for each image behind a pooled encoder, the evidence for each of its fusion columns, by grid:
            (files, columns, cells down, cells across).
        encoders: those of the inputs with passages, which remember what they have just encoded.
    """

    frozen: FrozenFeatures | None = None
    by_column: dict[str, dict[Grid, np.ndarray]] = field(default_factory=dict)
    encoders: dict[str, nn.Module] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model, cohort: Cohort) -> "FirstPass":
        """Run the model's frozen encoders over the cohort's files."""
        if not isinstance(model, FittedModel):
            return cls()
        pixels = cohort.with_inputs(model.inputs).pixels
        with_passages = {
            name: frozen_network(spec, model.frozen_weights[name])
            for name, spec in file_inputs(model.inputs).items()
            if spec.has_passages
        }
        encoders = dict(with_passages)
        batches: dict[str, list[dict[Grid, np.ndarray]]] = {}
        for name, spec in picture_inputs(model).items():
            if spec.frozen and spec.width <= _MOST_COLUMNS and len(pixels[name]):
                image = BranchImage(model, name)
                encoders[name] = image.frozen_encoder
                with suppress(NoLayerError):  # `cohort_maps` then says why there is no map
                    if image.layers.is_pooled:
                        batches[name] = _listen(image)
        frozen = encode_frozen(
            pixels, model.inputs, weights=model.frozen_weights, accelerator=model.device.type, networks=encoders
        )
        by_column = {
            name: {grid: np.concatenate([part[grid] for part in parts]) for grid in parts[0]}
            for name, parts in batches.items()
        }
        return cls(frozen, by_column, with_passages)

    def evidence(self, name: str, files: np.ndarray, directions: Tensor) -> Evidence:
        """The evidence in these files of image `name`, along `directions` (files, columns)."""
        worth = directions.cpu().numpy()
        cells = self.by_column[name].items()
        return Evidence({grid: np.einsum("fcyx,fc->fyx", values[files], worth) for grid, values in cells})


def _listen(image: BranchImage) -> list[dict[Grid, np.ndarray]]:
    """A list to which each batch that the image's frozen encoder is given from now on adds its evidence by column."""
    encoder: nn.Module = image.frozen_encoder
    plain_forward = encoder.forward
    batches = []

    def forward(pixels: Tensor) -> Tensor:
        with Taps(image.layers) as taps:
            features = plain_forward(pixels)
            columns = image.branch(features)
        with torch.inference_mode(False):
            parts = [taps.evidence(columns, unit.expand_as(columns)).cells for unit in torch.eye(columns.shape[1])]
        batches.append({grid: np.stack([part[grid] for part in parts], 1) for grid in parts[0]})
        return features.detach()

    encoder.forward = forward
    return batches
