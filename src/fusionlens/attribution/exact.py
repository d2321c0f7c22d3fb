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
    players = game.players
    device = game.full.device
    terms = players * (players - 1) // 2 if pairs else players
    total = torch.zeros(len(game), terms, dtype=torch.float64, device=device)
    coalitions = 2 ** (players - 1)
    for start in range(0, coalitions, _COALITIONS):
        numbers = np.arange(start, min(start + _COALITIONS, coalitions))
        members = (numbers[:, None] >> np.arange(players)) & 1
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
    players = members.shape[1]
    order = 2 if pairs else 1
    first, second = np.triu_indices(players, 1)
    present = members[:, first] + members[:, second] if pairs else members
    others_in = members.sum(1, keepdims=True) - present
    counts_in = np.arange(players - order + 1)
    counts_out = players - order - counts_in
    weight_by_count = beta(counts_in + 1, counts_out + 1)
    return (-1.0) ** (order - present) * weight_by_count[others_in]
