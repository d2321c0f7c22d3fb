"""Pairwise Shapley interactions of more players than can be enumerated."""

import numpy as np
import torch
from torch import Tensor

from fusionlens.attribution.game import Game, sigmoid_gap
from fusionlens.attribution.sampled import MAX_COALITIONS, margin

MAX_PLAYERS = 64
_DRAWS = 16  # in a round


def sampled_interactions(game: Game, allowed: Tensor, tolerance: float, seed: int) -> tuple[Tensor, Tensor]:
    """The interaction index (rows, pairs), and the estimated L2 norm of each row's error.

    By Owen's multilinear extension, a pair's index is its mean second difference at a coalition that holds each
    other player with a chance that is itself uniform. A row is done when its error is within `allowed` (rows,) plus
    `tolerance` times the norm of its interactions.
    """
    players = game.players
    device = game.full.device
    first, second = torch.triu_indices(players, players, 1, device=device)
    single = torch.eye(players, dtype=torch.bool, device=device)
    flips = torch.cat([torch.zeros_like(single[:1]), single, single[first] | single[second]])
    sums = allowed.new_zeros(len(game), len(first))
    squares = torch.zeros_like(allowed)
    draws = torch.zeros_like(allowed)
    errors = torch.zeros_like(allowed)
    active = torch.arange(len(game), device=device)
    rng = np.random.default_rng(seed)
    while len(active) and draws.max() * 2 * len(flips) < MAX_COALITIONS:
        for chance in (np.arange(_DRAWS) + rng.random()) / _DRAWS:
            members = torch.as_tensor(rng.random(players) < chance, device=device)
            sign = 1 - 2 * (members[first] ^ members[second]).double()
            for rows, part in game.take(active).parts(len(flips)):
                inside, outside = part.mirrored(members ^ flips)
                gain = sigmoid_gap(inside[:, 1:], inside[:, :1]) + sigmoid_gap(outside[:, 1:], outside[:, :1])
                difference = sign * (gain[:, players:] - gain[:, first] - gain[:, second]) / 2
                sums[active[rows]] += difference
                squares[active[rows]] += difference.square().sum(1)
        draws[active] += _DRAWS
        norm = sums.norm(dim=1) / draws
        errors = ((squares / draws - norm.square()).clamp_min(0) / (draws - 1)).sqrt()
        unfinished = errors > margin(players) * torch.hypot(allowed, tolerance * norm) + 1e-6
        active = active[unfinished[active]]
    return sums / draws[:, None], errors
