"""Shapley values of many players, by regression on sampled coalitions (Lundberg and Lee's KernelSHAP).

All rows share the coalitions, so the regression is a matrix product. Most of its noise would come from the sigmoid,
not from the network, so a `Guide` takes that part. The guide's Shapley values cost no evaluation of the head, and
the head is left to explain the remainder.

Coalitions come in rounds, and a row leaves when its own estimated error is small enough. So its result does not
depend on the other rows, and as only running sums are kept, memory does not depend on the tolerance.
"""

from itertools import count

import numpy as np
import torch
from torch import Tensor

from fusionlens.attribution import exact
from fusionlens.attribution.coalitions import Design, Regression
from fusionlens.attribution.game import Game, side, sigmoid_gap
from fusionlens.attribution.guide import Guide

MAX_COALITIONS = 1 << 22

_GUIDE_DRAWS = 3  # coalitions for the guide, for each one that the head is evaluated on
_WIDEST_GUIDE = 512  # beyond so many players, fitting the guide costs more than it saves


def sampled_values(game: Game, tolerance: float, seed: int) -> tuple[Tensor, Tensor]:
    """Shapley values (rows, players), and the estimated L2 norm of each row's error."""
    players, rng = game.players, np.random.default_rng(seed)
    values = game.z.new_zeros(len(game), players, dtype=torch.float64)
    errors, active = values.new_zeros(len(game)), torch.arange(len(game), device=values.device)
    first = max(256, (8 if players <= _WIDEST_GUIDE else 2) * players + 32)
    design, remainder = Design(first, players, rng, game.z), Regression(len(game), players, game.z.device)
    guide = Guide(game, design) if players <= _WIDEST_GUIDE else None
    for turn in count():
        sign, scale = side(game.empty), _scale(game)
        remainder.extend(design)
        for rows, part in game.parts(len(design)):
            inside, outside = (odds.mul_(sign[rows]) for odds in part.mirrored(design.keep))
            if guide and turn == 0:
                guide.fit(rows, design, inside, outside)
            gaps = inside.sigmoid_().sub_(outside.sigmoid_())
            remainder.add(rows, design, (gaps.sub_(guide.gaps(rows, design)) if guide else gaps).div_(scale[rows]))
        slopes, variance = remainder.solve()
        if guide:
            design = Design(_GUIDE_DRAWS * len(design), players, rng, game.z)
            guide.regression.extend(design)
            for rows, _ in game.parts(len(design) // 2):
                guide.regression.add(rows, design, guide.gaps(rows, design).div_(scale[rows]))
            guide_slopes, guide_variance = guide.solve()
            slopes, variance = slopes + guide_slopes, variance + guide_variance

        unit = scale.double() / 2  # a gap between complements counts every player twice
        estimate = slopes * unit * sign + sigmoid_gap(game.full, game.empty)[:, None] / players
        error = variance.sqrt() * unit[:, 0]
        values[active], errors[active] = estimate, error
        unfinished = error > margin(players) * tolerance * estimate.norm(dim=1) + 1e-6 * unit[:, 0]
        game, active = game.take(unfinished), active[unfinished]
        if not len(active) or 2 * remainder.draws >= MAX_COALITIONS:
            break
        if players <= exact.MAX_PLAYERS and 4 * remainder.draws >= 2**players:
            values[active], errors[active] = exact.exact_values(game), 0
            break
        remainder.keep(unfinished)
        if guide:
            guide.keep(unfinished)
        design = Design(min(remainder.draws // 2, max(1024, first)), players, rng, game.z)
    return values, errors


def margin(terms: int) -> float:
    """The share of the tolerance to aim at, as the norm of a few errors may lie well above what is expected."""
    return min(0.85, 1 / (1 + 3 / (2 * terms) ** 0.5))


def _scale(game: Game) -> Tensor:
    """The size of a row's values, (rows, 1). Dividing by it keeps a saturated head's squares from underflowing."""
    sign = side(game.empty)[:, 0]
    return torch.maximum(game.empty * sign, game.full * sign).sigmoid().clamp_min(1e-15)[:, None]
