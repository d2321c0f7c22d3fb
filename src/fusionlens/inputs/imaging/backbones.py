"""Networks from pixels to a feature vector."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from fusionlens.errors import InputError

if TYPE_CHECKING:
    from fusionlens.inputs.image import ImageInput

XRAY_PREFIX = "torchxrayvision:"


class Backbone(nn.Module):
    """Takes stored pixels, shifts and scales them as its network expects, and gives `features` numbers."""

    mean: Tensor
    spread: Tensor

    def __init__(self, network: nn.Module, features: int, mean: Sequence[float], spread: Sequence[float]) -> None:
        super().__init__()
        self.network, self.features = network, features
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("spread", torch.tensor(spread, dtype=torch.float32).view(-1, 1, 1))
        # Convolutions are several times faster in this layout, on CPUs and on GPUs.
        for weight in self.network.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network(((unit_range(pixels) - self.mean) / self.spread).to(memory_format=torch.channels_last))


def unit_range(pixels: Tensor) -> Tensor:
    """Stored pixels as floats from 0 to 1."""
    return pixels.float() / torch.iinfo(pixels.dtype).max


def build_backbone(spec: ImageInput, *, pretrained: bool) -> Backbone:
    """The network that `spec.encoder` names, with its published weights if `pretrained`."""
    if spec.encoder == "small_cnn":
        return _small_cnn(spec)
    build = _xray_densenet if spec.encoder.startswith(XRAY_PREFIX) else _timm_backbone
    try:
        return build(spec, pretrained)
    except OSError as error:
        raise InputError(
            f"The weights of encoder {spec.encoder!r} could not be downloaded ({type(error).__name__}). "
            "Fetch them into this machine's cache, or choose another `encoder`."
        ) from error


def _small_cnn(spec: ImageInput) -> Backbone:
    layers: list[nn.Module] = []
    for channels, filters in ((spec.channels, 6), (6, 16), (16, 64)):
        layers += [nn.Conv2d(channels, filters, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
    side = min(spec.size // 8, 4)
    if side < spec.size // 8:
        layers.append(nn.AdaptiveAvgPool2d(side))
    return Backbone(nn.Sequential(*layers, nn.Flatten()), 64 * side**2, [0.5], [0.25])


def _timm_backbone(spec: ImageInput, pretrained: bool) -> Backbone:
    import timm

    try:
        config: Any = timm.get_pretrained_cfg(spec.encoder, allow_unregistered=False)
    except RuntimeError as error:
        raise InputError(
            f"Unknown encoder {spec.encoder!r}. Use small_cnn, a name from timm.list_models(pretrained=True) "
            f"or {XRAY_PREFIX}<weights>."
        ) from error
    sized: dict[str, Any] = {"img_size": spec.size} if config.fixed_input_size else {}
    network = timm.create_model(spec.encoder, pretrained=pretrained, num_classes=0, in_chans=spec.channels, **sized)
    with torch.no_grad():
        features = network.eval()(torch.zeros(1, spec.channels, spec.size, spec.size)).shape[1]
    if spec.channels == 3:
        return Backbone(network.train(), features, config.mean, config.std)
    return Backbone(network.train(), features, [float(np.mean(config.mean))], [float(np.mean(config.std))])


def _xray_densenet(spec: ImageInput, pretrained: bool) -> Backbone:
    try:
        from torchxrayvision import models
    except ImportError as error:
        raise InputError(f"Encoder {spec.encoder!r} needs the `xray` extra: pip install '.[xray]'.") from error

    weights = spec.encoder.removeprefix(XRAY_PREFIX)
    if weights not in models.model_urls or not weights.startswith("densenet") or spec.channels != 1:
        raise InputError(f"Encoder {spec.encoder!r} must name a DenseNet of TorchXRayVision, and takes one channel.")
    densenet = models.DenseNet(weights=weights if pretrained else None)
    network = nn.Sequential(densenet.features, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return Backbone(network.train(), 1024, [0.5], [1 / 2048])  # pixels from -1024 to 1024
