"""Trained heads for the attribution benchmarks."""

from functools import cache

import torch
from torch import nn

from fusionlens.head import FusionHead


@cache
def trained_head(columns: int, hidden: tuple[int, int] = (64, 32)) -> tuple[FusionHead, torch.Tensor, torch.Tensor]:
    """The studies' default head on four inputs, trained on noisy labels with interactions, and 2,000 held-out rows."""
    with torch.random.fork_rng([]):
        torch.manual_seed(columns)
        z, weights = torch.randn(8000, columns), torch.randn(columns) * torch.rand(columns)
        signal = z @ weights / weights.norm() + 0.5 * z[:, 0] * z[:, -1] + 0.5 * (z[:, 1].abs() - 0.8)
        y = (signal + 0.3 * torch.randn(len(z)) > 0).long()
        module = nn.Sequential(
            nn.Linear(columns, hidden[0]), nn.ReLU(), nn.Linear(*hidden), nn.ReLU(), nn.Linear(hidden[1], 1)
        )
        optimiser = torch.optim.Adam(module.parameters(), 1e-3)
        for _ in range(8):
            for rows in torch.randperm(6000).split(128):
                optimiser.zero_grad()
                nn.functional.binary_cross_entropy_with_logits(module(z[rows])[:, 0], y[rows].float()).backward()
                optimiser.step()
    inputs = dict.fromkeys("abcd", columns // 4)
    return FusionHead(module.eval().requires_grad_(False), inputs, z[:6000]), z[6000:], y[6000:]


def probability(head: FusionHead):
    """What the peers explain: the same head, from a tensor or an array of rows."""

    def call(rows):
        out = head.module(torch.as_tensor(rows, dtype=torch.float32)).sigmoid()[:, 0]
        return out if isinstance(rows, torch.Tensor) else out.numpy()

    return call
