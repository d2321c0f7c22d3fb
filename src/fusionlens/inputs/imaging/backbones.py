"""Networks from pixels to a feature vector."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from fusionlens.errors import InputError
from fusionlens.inputs.imaging.architecture import XRAY_PREFIX, Architecture, expanded, is_described_elsewhere

if TYPE_CHECKING:
    from fusionlens.inputs.imaging.backbone_kind import BackboneKind

_SMALLEST_FOR_XRAY = 29  # pixels, of which its DenseNet leaves one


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

    def dry_run(self, shape: tuple[int, ...]) -> None:
        """Put a blank batch of this `shape` through the network, for hooks that look for its stages."""
        self.network(self.mean.new_zeros(shape))


def unit_range(pixels: Tensor) -> Tensor:
    """Stored pixels as floats from 0 to 1."""
    return pixels.float() / torch.iinfo(pixels.dtype).max


def pictures_at_once(size: int, device: torch.device) -> int:
    """On a CPU, a batch whose activations stay in the cache is several times faster than a large one."""
    at_usual_size = 8 if device.type == "cpu" else 128
    return max(1, at_usual_size * 224**2 // size**2)


def build_backbone(spec: BackboneKind, *, pretrained: bool) -> Backbone:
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


def check_backbone(name: str, spec: BackboneKind) -> None:
    """Refuse an encoder that is unknown or cannot take the `size` of input `name`. No weights are read."""
    is_timm = spec.encoder != "small_cnn" and not spec.encoder.startswith(XRAY_PREFIX)
    if not is_timm:
        if spec.encoder_options:
            raise InputError(f"`inputs.{name}.encoder_options` are for timm's encoders, and {spec.encoder!r} is none.")
        if spec.encoder != "small_cnn" and spec.size < _SMALLEST_FOR_XRAY:
            raise InputError(
                f"Encoder {spec.encoder!r} cannot take `inputs.{name}.size` {spec.size}. It was made for 224."
            )
        return
    architecture = spec.architecture or Architecture.of(spec.encoder)
    if _takes_size(spec, architecture, spec.size):
        return
    # A network that fails at its own size too has another fault, or cannot run without data: building it will tell.
    if _takes_size(spec, architecture, architecture.size):
        raise InputError(
            f"Encoder {spec.encoder!r} cannot take `inputs.{name}.size` {spec.size}, or not the whole of such a "
            f"picture. It was made for {architecture.size}."
        )
    if spec.encoder_options:
        build_backbone(spec, pretrained=False)


def _small_cnn(spec: BackboneKind) -> Backbone:
    layers: list[nn.Module] = []
    for channels, filters in ((spec.channels, 6), (6, 16), (16, 64)):
        layers += [nn.Conv2d(channels, filters, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
    side = min(spec.size // 8, 4)
    if side < spec.size // 8:
        layers.append(nn.AdaptiveAvgPool2d(side))
    return Backbone(nn.Sequential(*layers, nn.Flatten()), 64 * side**2, [0.5], [0.25])


def _timm_backbone(spec: BackboneKind, pretrained: bool) -> Backbone:
    architecture = spec.architecture or Architecture.of(spec.encoder)
    network, features = _timm_network(spec, architecture, spec.size, pretrained=pretrained)
    mean, spread = architecture.mean, architecture.std
    if len(mean) != spec.channels:
        mean, spread = (float(np.mean(mean)),), (float(np.mean(spread)),)
    return Backbone(network.train(), features, mean, spread)


def _timm_network(
    spec: BackboneKind, architecture: Architecture, size: int, *, pretrained: bool
) -> tuple[nn.Module, int]:
    """The network for pictures of this `size`, and the number of its features."""
    import timm

    options: dict[str, Any] = architecture.arguments | spec.encoder_options | {"in_chans": spec.channels}
    if architecture.fixed_input_size:
        options["img_size"] = size
    advice = "Check its files, the `size`, and whether its model card gives `encoder_options`"
    with _explained(f"Encoder {spec.encoder!r} cannot be built. {advice}. timm says"):
        headless: dict[str, Any] = options | {"num_classes": 0}
        if not is_described_elsewhere(spec.encoder):
            network = timm.create_model(spec.encoder, pretrained=pretrained, **headless)
        else:
            network = timm.create_model(architecture.name, pretrained_cfg=architecture.configuration, **headless)
            if pretrained:
                # With its classifier: without, timm passes over any weights that are missing or left over.
                weights = timm.create_model(expanded(spec.encoder), pretrained=True, **options).state_dict()
                network.load_state_dict({key: weights[key] for key in network.state_dict()}, assign=True)
    with _explained(f"Encoder {spec.encoder!r} cannot take a `size` of {size}"), torch.no_grad():
        output = network.eval()(torch.zeros(1, spec.channels, size, size))
    if output.ndim == 3:
        return nn.Sequential(network, _MeanToken()), output.shape[2]
    return network, output.shape[1]


class _MeanToken(nn.Module):
    """Pools the tokens of a transformer that is published without pooling."""

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens.mean(dim=1)


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    """Turn timm's refusal of its arguments, a size or a file of weights into an `InputError`."""
    try:
        yield
    except (AssertionError, RuntimeError, TypeError, ValueError, ZeroDivisionError, SafetensorError) as error:
        if "memory" in str(error):
            raise
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise InputError(f"{failure}: {cause}") from error


def _takes_size(spec: BackboneKind, architecture: Architecture, size: int) -> bool:
    """Whether the network runs on pictures of this `size`, and sees all of them. Nothing is allocated or computed."""
    try:
        with torch.device("meta"):
            network, _ = _timm_network(spec, architecture, size, pretrained=False)
    except InputError:
        return False
    patching: Any = next((module for module in network.modules() if hasattr(module, "dynamic_img_pad")), None)
    return patching is None or patching.dynamic_img_pad or size % max(getattr(patching, "patch_size", [1])) == 0


def _xray_densenet(spec: BackboneKind, pretrained: bool) -> Backbone:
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
