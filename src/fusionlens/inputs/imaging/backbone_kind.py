"""What the kinds of input whose square pictures go through a 2-D backbone have in common."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field

from fusionlens.inputs.expectation import Expectation
from fusionlens.inputs.imaging.architecture import Architecture, encoder_folder, is_described_elsewhere
from fusionlens.inputs.kind import FileKind
from fusionlens.storage.mapped import take_rows

if TYPE_CHECKING:
    import torch

DEFAULT_BACKBONE = "densenet121.tv_in1k"


class BackboneKind(FileKind):
    size: int = Field(224, ge=8, le=1024)
    channels: Literal[1, 3] = 1
    encoder: str = "small_cnn"  # or a timm backbone, or "torchxrayvision:<weights>"
    encoder_options: dict[str, Any] = Field(default_factory=dict)  # for timm's `create_model`
    architecture: Architecture | None = None  # training fills it in

    def encoder_findings(self) -> dict[str, Any]:
        """For `settled`: the architecture of an encoder from a hub or folder, if it is not known yet."""
        is_open = self.architecture is None and is_described_elsewhere(self.encoder)
        return {"architecture": Architecture.of(self.encoder)} if is_open else {}

    def encoder_files(self) -> list[Path]:
        folder = encoder_folder(self.encoder)
        return sorted(folder.glob("[!.]*")) if folder else []

    def check_encoder(self, name: str) -> None:
        from fusionlens.inputs.imaging.backbones import check_backbone

        check_backbone(name, self)

    def batch_size(self, device: torch.device) -> int:
        from fusionlens.inputs.imaging.backbones import pictures_at_once

        return pictures_at_once(self.size, device)

    def extras(self) -> set[str]:
        return {"imaging", "xray"} if self.encoder.startswith("torchxrayvision") else {"imaging"}

    def own_model_fault(self, name: str, expected: Expectation) -> str | None:
        return expected.fault_for_numbers(self.channels)

    def own_model_values(self, arrays: np.ndarray, positions: np.ndarray, expected: Expectation) -> torch.Tensor:
        """(rows, channels, ...), from 0 to 1 before the `expected` scaling."""
        import torch

        from fusionlens.inputs.imaging.backbones import unit_range

        present = positions >= 0
        pixels = torch.full((len(positions), self.channels, *self.shape[1:]), float(expected.absent or 0))
        pixels[torch.from_numpy(present)] = unit_range(torch.from_numpy(take_rows(arrays, positions[present])))
        by_channel = (-1, *[1] * len(self.shape[1:]))
        return (pixels - torch.tensor(expected.mean).view(by_channel)) / torch.tensor(expected.std).view(by_channel)
