"""Small heads and brute-force oracles, for the tests of evaluation and attribution."""

from itertools import product
from math import factorial

import numpy as np
import torch
from torch import nn


def mlp(width, outputs=1, *, gain=6, seed=0):
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        net = nn.Sequential(nn.Linear(width, 24), nn.ReLU(), nn.Linear(24, 12), nn.Tanh(), nn.Linear(12, outputs))
    net[-1].weight.data *= gain
    return net


class Opaque(nn.Module):
    """The same function, in a form that only the general path takes."""

    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, z):
        return self.net(z + 0)


def normal(rows, width, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, width), np.float32)


def singles(count):
    return {f"x{j}": 1 for j in range(count)}


def risk(net):
    """The probability of the positive class, from arrays."""
    return lambda z: net(torch.as_tensor(z, dtype=torch.float32)).double().sigmoid().detach().numpy()[:, 0]


def brute_force(value, z, baseline, owner, players):
    """The Shapley value of one player, or the interaction index of two, from the definition."""
    count, total = owner.max() + 1, 0
    for members in product((False, True), repeat=count):
        present = sum(members[player] for player in players)
        others = sum(members) - present
        weight = factorial(others) * factorial(count - len(players) - others) / factorial(count - len(players) + 1)
        total += (-1) ** (len(players) - present) * weight * value(np.where(np.array(members)[owner], z, baseline))
    return total
