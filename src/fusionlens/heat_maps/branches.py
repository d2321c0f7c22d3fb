"""The evidence in the images of a network that FusionLens trained."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from fusionlens.head.splitting.recording import Recording
from fusionlens.heat_maps.layers import Layers, NoLayerError, find_layers
from fusionlens.heat_maps.taps import Evidence, Taps
from fusionlens.inputs import FileKind, file_inputs
from fusionlens.inputs.thumbnails import has_pictures
from fusionlens.models import FittedModel, Model
from fusionlens.models.devices import exact_convolutions, seeded


def picture_inputs(model: Model) -> dict[str, FileKind]:
    """The model's inputs that are pictures."""
    return {name: spec for name, spec in file_inputs(model.inputs).items() if has_pictures(spec)}


class BranchImage:
    """One image input of a `FittedModel`, from its stored pixels to its fusion columns."""

    def __init__(self, model: FittedModel, name: str) -> None:
        self.model, self.name = model, name
        inputs = file_inputs(model.inputs)
        self.spec = inputs[name]
        self.branch = model.network.image_branches[list(inputs).index(name)]

    @cached_property
    def frozen_encoder(self) -> nn.Module:
        """What comes before the branch: nothing, if the encoder was trained with it."""
        if not self.spec.frozen:
            return nn.Identity()
        with seeded(0):
            encoder = self.spec.build_encoder(pretrained=False)
        encoder.load_state_dict(self.model.frozen_weights[self.name])
        return encoder.to(self.model.device).eval()

    @cached_property
    def layers(self) -> Layers:
        if self.spec.no_heat_map:
            raise NoLayerError(self.spec.no_heat_map)
        pixels = torch.zeros(2, *self.spec.shape, dtype=torch.uint8, device=self.model.device)
        encoder = self.frozen_encoder
        with torch.no_grad(), Recording({self.name: pixels}) as recording:
            columns = self.branch(encoder(pixels))
        _, height, width = self.spec.shape
        return find_layers(recording, recording.given[self.name], (height, width), recording.nodes_in(columns))

    def evidence(self, pixels: np.ndarray, directions: Tensor) -> Evidence:
        """The evidence in stored `pixels` (rows, channels, height, width) along `directions` (rows, columns)."""
        taps = Taps(self.layers)
        with exact_convolutions():
            with torch.no_grad(), taps:
                columns = self.branch(self.frozen_encoder(torch.from_numpy(pixels).to(self.model.device)))
            return taps.evidence(columns, directions)
