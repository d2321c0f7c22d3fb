"""A 2-D backbone as the encoder of volumes."""

import torch
from torch import Tensor, nn

from fusionlens.inputs.imaging.backbones import Backbone, pictures_at_once


class SliceEncoder(nn.Module):
    """Runs a backbone on each slice, and gives each feature's mean over the slices and its greatest value.

    The mean keeps what is spread out, and the greatest what only a few slices show. Black slices, such as those beyond
    a short scan, are left out.
    """

    def __init__(self, backbone: Backbone, channels: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.channels = channels
        self.features = 2 * backbone.features

    def forward(self, volumes: Tensor) -> Tensor:
        """From stored volumes (rows, 1, slices, size, size) to (rows, features)."""
        rows, _, count, size, _ = volumes.shape
        # PyTorch has few operations for uint16, so slices are chosen by their bits.
        slices = volumes[:, 0].view(torch.int16)
        middle = count // 2
        is_other = slices.flatten(2).any(2)
        is_other[:, middle] = False
        owners, places = is_other.nonzero().T

        def encoded(chosen: Tensor) -> Tensor:
            return self.backbone(chosen.view(volumes.dtype)[:, None].expand(-1, self.channels, -1, -1))

        # The middle slices run first and by themselves: `dry_run` tells the check of new files to read that pass.
        of_middle = encoded(slices[:, middle])
        features = of_middle.new_zeros(rows, count, of_middle.shape[1])
        features[:, middle] = of_middle
        step = max(len(owners), 1) if self.training else pictures_at_once(size, volumes.device)
        for start in range(0, len(owners), step):
            run = owners[start : start + step], places[start : start + step]
            features[run] = encoded(slices[run])
        is_used = (is_other | (torch.arange(count, device=volumes.device) == middle))[:, :, None]
        greatest = features.masked_fill(~is_used, -torch.inf).amax(1)
        return torch.cat([features.sum(1) / is_used.sum(1), greatest], 1)

    def dry_run(self, shape: tuple[int, ...]) -> None:
        """Put one blank slice for each row of a batch of this `shape` through the backbone."""
        self.backbone.dry_run((shape[0], self.channels, *shape[-2:]))
