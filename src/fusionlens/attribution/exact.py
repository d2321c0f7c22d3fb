"""Shapley values and pairwise interactions from every coalition."""

import numpy as np
import torch
from scipy.special import beta
from torch import Tensor

from fusionlens.attribution.game import Game, sigmoid_gap

MAX_PLAYERS = 20
_COALITIONS = 2048  # at once


def exact_values(game: Game, *, pairs: bool = False) -> Tensor:
    """Shapley values (rows, players), or with `pairs` the Shapley interaction index (rows, pairs).

    Both are weighted sums of F over the coalitions. A complement has the opposite weight in a value and the same
    weight in an interaction, so only the coalitions without the last player are listed.
    """
    count, device = game.players, game.z.device
    total = game.z.new_zeros(len(game), count * (count - 1) // 2 if pairs else count, dtype=torch.float64)
    for start in range(0, 2 ** (count - 1), _COALITIONS):
        numbers = np.arange(start, min(start + _COALITIONS, 2 ** (count - 1)))
        members = (numbers[:, None] >> np.arange(count)) & 1
        weights = torch.as_tensor(_weights(members, pairs), device=device)
        keep = torch.as_tensor(members == 1, device=device)
        for rows, part in game.parts(len(keep)):
            inside, outside = part.mirrored(keep)
            if pairs:
                empty = part.empty[:, None]
                total[rows] += (sigmoid_gap(inside, empty) + sigmoid_gap(outside, empty)) @ weights
            else:
                total[rows] += sigmoid_gap(inside, outside) @ weights
    return total


def _weights(members: np.ndarray, pairs: bool) -> np.ndarray:
    """Each coalition's weight for each player or pair: +-(others in)! (others out)! / (others + 1)!"""
    count, order = members.shape[1], 2 if pairs else 1
    first, second = np.triu_indices(count, 1)
    present = members[:, first] + members[:, second] if pairs else members
    others = members.sum(1, keepdims=True) - present
    by_others = beta(np.arange(count - order + 1) + 1, count - order - np.arange(count - order + 1) + 1)
    return (-1.0) ** (order - present) * by_others[others]
