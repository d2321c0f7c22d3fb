"""Pictures with a bright spot, and models that are wired by hand to find it."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

ROWS = 12
HEIGHT, WIDTH = 32, 48  # not square, so that swapped axes show
SPOT = 4


def spotted(rows=ROWS, seed=0):
    """Pictures, of which the odd ones have a spot; and the mask of where each one's would be."""
    rng = np.random.default_rng(seed)
    masks = np.zeros((rows, HEIGHT, WIDTH), bool)
    for mask in masks:
        top, left = SPOT * rng.integers(1, HEIGHT // SPOT - 1), SPOT * rng.integers(2, WIDTH // SPOT - 1)
        mask[top : top + SPOT, left : left + SPOT] = True
    pixels = rng.normal(0, 0.05, masks.shape) + masks * (np.arange(rows) % 2)[:, None, None]
    return torch.tensor(pixels[:, None], dtype=torch.float32), masks


def hits(maps, masks):
    """For each map, whether its peak is in the mask."""
    return masks.reshape(len(masks), -1)[np.arange(len(masks)), maps.reshape(len(maps), -1).argmax(1)]


def detector(pixels, size=SPOT, stride=SPOT, padding=0):
    """Planes (rows, 2, ...), of which the first answers to a spot and the second never does."""
    weight = torch.ones(2, 1, size, size, device=pixels.device) / SPOT**2
    return functional.conv2d(pixels, weight, weight.new_tensor([-0.2, -99]), stride, padding).relu()


def pooled(pixels):
    return 96 * detector(pixels).mean((2, 3))


class Fused(nn.Module):
    """`encode` gives two features of the picture. `combine` makes the output of them and the table's two columns."""

    def __init__(self, encode=pooled, combine=None):
        super().__init__()
        self.encode = encode
        self.combine = combine or (lambda z: 3 * z[:, 0] + z[:, 2] - 1)
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, xray, table):
        return self.gain * self.combine(torch.cat([self.encode(xray), table], 1))


def loader_of(*tensors, size=ROWS - 1):
    """By default the last batch has one row."""
    rows = len(tensors[0])
    labels = torch.arange(rows) % 2
    parts = [slice(start, start + size) for start in range(0, rows, size)]
    return [(tuple(tensor[part] for tensor in tensors), labels[part]) for part in parts]


def table(rows=ROWS):
    return torch.randn(rows, 2, generator=torch.Generator().manual_seed(0))
