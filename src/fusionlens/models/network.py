"""The fusion network: an encoder for each image, concatenation with the tabular columns, and a dense head."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fusionlens.head import Layout
from fusionlens.inputs import FileKind, Input, file_inputs
from fusionlens.models.feed import Batch
from fusionlens.study.training import NetworkSettings


class Standardise(nn.Module):
    """Scales a frozen backbone's features. Their spreads differ ten-thousandfold, and faint ones carry signal too."""

    mean: Tensor
    spread: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.features = features
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))

    def fit(self, values: Tensor) -> None:
        if len(values):
            self.spread, self.mean = torch.std_mean(values, 0, correction=0)

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean) / (self.spread + 1e-6)).clamp(-10, 10)  # one rare feature must not swamp the rest


class ImageBranch(nn.Module):
    """Pixels, or a frozen backbone's features, to fusion columns of zero mean and unit spread."""

    def __init__(self, spec: FileKind, frozen_features: int | None, dropout: float, pretrained: bool) -> None:
        super().__init__()
        self.backbone: Any
        if frozen_features:
            self.backbone = Standardise(frozen_features)
        else:
            self.backbone = spec.build_encoder(pretrained=pretrained and spec.pretrained)
        self.dropout = nn.Dropout(dropout)
        self.dense = nn.Linear(self.backbone.features, spec.width)
        # A small cohort has too few steps for the usual momentum to forget the initial variance.
        self.norm = nn.BatchNorm1d(spec.width, affine=False, momentum=0.3)

    def project(self, images: Tensor) -> Tensor:
        return self.dense(self.dropout(self.backbone(images)))

    def forward(self, images: Tensor) -> Tensor:
        if len(images) > 1 or not self.training:
            return self.norm(self.project(images))
        self.eval()  # one image has no batch statistics
        columns = self.norm(self.project(images))
        self.train()
        return columns


class FusionNetwork(nn.Module):
    """A `Batch` to logits, by way of the fusion layer that `layout` describes."""

    order: Tensor

    def __init__(
        self,
        inputs: dict[str, Input],
        layout: Layout,
        frozen_features: dict[str, int],
        settings: NetworkSettings,
        classes: int,
        *,
        pretrained: bool,
    ) -> None:
        super().__init__()
        images = file_inputs(inputs)
        self.branches = nn.ModuleList(
            ImageBranch(spec, frozen_features.get(name), settings.dropout, pretrained) for name, spec in images.items()
        )
        self.head = dense_head(layout.width, settings, classes)
        # `fuse` joins the tabular columns first and the images after them; this puts them in the study's order.
        joined = np.argsort(layout.mask(images)[layout.owner], kind="stable")
        self.register_buffer("order", torch.from_numpy(np.argsort(joined)), persistent=False)

    def fuse(self, batch: Batch) -> Tensor:
        """An absent image gets zeros, the training mean of its columns. A row with several gets their mean."""
        blocks = [batch.tabular]
        for branch, images, holders in zip(self.image_branches, batch.images, batch.holders, strict=True):
            block = batch.tabular.new_zeros(len(batch.tabular), branch.norm.num_features)
            if len(images):
                counts = block[:, 0].index_add(0, holders, block.new_ones(len(holders)))
                block = block.index_add(0, holders, branch(images).float() / counts[holders, None])
            blocks.append(block)
        return torch.cat(blocks, 1)[:, self.order] if self.branches else batch.tabular

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.fuse(batch))

    @torch.no_grad()
    def centre(self, batches: Iterable[Batch]) -> None:
        """Replace each image's running mean, which lags behind the weights, by its mean over these training rows."""
        columns: list[list[Tensor]] = [[] for _ in self.branches]
        for batch in batches if self.branches else ():
            for parts, branch, images in zip(columns, self.image_branches, batch.images, strict=True):
                if len(images):
                    parts.append(branch.project(images).float())
        for parts, branch in zip(columns, self.image_branches, strict=True):
            if parts:
                branch.norm.get_buffer("running_mean").copy_(torch.cat(parts).mean(0))

    @property
    def image_branches(self) -> list[ImageBranch]:
        return [branch for branch in self.branches if isinstance(branch, ImageBranch)]


def dense_head(width: int, settings: NetworkSettings, classes: int) -> nn.Sequential:
    """One output, the log-odds, for two classes."""
    sizes = (width, *settings.hidden)
    head = nn.Sequential()
    for before, after in pairwise(sizes):
        head += nn.Sequential(nn.Linear(before, after), nn.ReLU() if settings.activation == "relu" else nn.Sigmoid())
        if settings.dropout:
            head.append(nn.Dropout(settings.dropout))
    return head.append(nn.Linear(sizes[-1], classes if classes > 2 else 1))


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """`labels` are each row's class; or a column of 0 or 1 for each outcome, with NaN where a row has no label."""
    if labels.ndim == 2:
        known = ~labels.isnan()
        total = functional.binary_cross_entropy_with_logits(logits, labels.nan_to_num(), known.float(), reduction="sum")
        return total / known.sum().clamp(min=1)
    if logits.shape[1] == 1:
        return functional.binary_cross_entropy_with_logits(logits[:, 0], labels.float())
    return functional.cross_entropy(logits, labels)
