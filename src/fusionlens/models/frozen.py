"""The features of frozen backbones, computed once for each image."""

from dataclasses import dataclass, field

import numpy as np
import torch

from fusionlens.models.backbones import Backbone, build_backbone, unit_range
from fusionlens.models.devices import device_for, seeded
from fusionlens.progress import progress
from fusionlens.storage.records import Weights
from fusionlens.study import ImageInput, Input


@dataclass(frozen=True)
class FrozenFeatures:
    values: dict[str, np.ndarray] = field(default_factory=dict)  # by input: (images, features), in the order of pixels
    weights: dict[str, Weights] = field(default_factory=dict)  # by input: the backbone that made them


def encode_frozen(
    pixels: dict[str, np.ndarray],
    inputs: dict[str, Input],
    *,
    weights: dict[str, Weights] | None = None,
    accelerator: str = "auto",
) -> FrozenFeatures:
    """Run each frozen backbone over its images, with its published weights unless `weights` are given."""
    frozen = FrozenFeatures()
    for name, spec in inputs.items():
        if isinstance(spec, ImageInput) and spec.frozen:
            with seeded(0):
                backbone = build_backbone(spec, pretrained=spec.pretrained and weights is None)
            if weights is not None:
                backbone.load_state_dict(weights[name])
            frozen.weights[name] = Weights(backbone.state_dict())
            frozen.values[name] = backbone_features(backbone, pixels[name], device_for(accelerator), name)
    return frozen


def images_at_once(size: int, device: torch.device) -> int:
    """On a CPU, a batch whose activations stay in the cache is several times faster than a large one."""
    return max(1, (4 if device.type == "cpu" else 128) * 224**2 // size**2)


def backbone_features(backbone: Backbone, pixels: np.ndarray, device: torch.device, name: str = "images") -> np.ndarray:
    backbone.to(device).eval()
    values = np.empty((len(pixels), backbone.features), np.float32)
    batch = images_at_once(pixels.shape[-1], device)
    with torch.inference_mode():
        for start in progress(range(0, len(pixels), batch), f"Encoding {name}"):
            images = torch.tensor(pixels[start : start + batch], device=device)
            values[start : start + batch] = backbone(unit_range(images)).cpu().numpy()
    return values
