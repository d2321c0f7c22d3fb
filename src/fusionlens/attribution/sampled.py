"""Shapley values of many players, by regression on sampled coalitions (Lundberg and Lee's KernelSHAP).

All rows share the coalitions, so the regression is a matrix product. Most of its noise would come from the sigmoid,
not from the network, so a `Guide` takes that part. The guide's Shapley values cost no evaluation of the head, and
the head is left to explain the remainder.

Coalitions come in rounds, and a row leaves when its own estimated error is small enough. So its result does not
depend on the other rows, and as only running sums are kept, memory does not depend on the tolerance.
"""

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
    players = game.players
    device = game.full.device
    rng = np.random.default_rng(seed)
    values = torch.zeros(len(game), players, dtype=torch.float64, device=device)
    errors = values.new_zeros(len(game))
    active = torch.arange(len(game), device=device)
    first_draws = max(256, (8 if players <= _WIDEST_GUIDE else 2) * players + 32)
    design = Design(first_draws, players, rng, game.full)
    remainder = Regression(len(game), players, device)
    guide = Guide(game, design) if players <= _WIDEST_GUIDE else None
    while True:
        sign = side(game.empty)
        scale = _scale(game)
        _play_round(game, design, remainder, guide, scale)
        slopes, variance = remainder.solve()
        if guide:
            design = Design(_GUIDE_DRAWS * len(design), players, rng, game.full)
            guide.regression.extend(design)
            for rows, _ in game.parts(len(design) // 2):
                guide.regression.add(rows, design, guide.gaps(rows, design).div_(scale[rows]))
            guide_slopes, guide_variance = guide.solve()
            slopes = slopes + guide_slopes
            variance = variance + guide_variance

        unit = scale.double() / 2  # a gap between complements counts every player twice
        estimate = slopes * unit * sign + sigmoid_gap(game.full, game.empty)[:, None] / players
        error = variance.sqrt() * unit[:, 0]
        values[active] = estimate
        errors[active] = error
        unfinished = error > margin(players) * tolerance * estimate.norm(dim=1) + 1e-6 * unit[:, 0]
        game = game.take(unfinished)
        active = active[unfinished]
        if not len(active) or 2 * remainder.draws >= MAX_COALITIONS:
            break
        if players <= exact.MAX_PLAYERS and 4 * remainder.draws >= 2**players:
            values[active] = exact.exact_values(game)  # by now no dearer than another round
            errors[active] = 0
            break
        remainder.keep(unfinished)
        if guide:
            guide.keep(unfinished)
        design = Design(min(remainder.draws // 2, max(1024, first_draws)), players, rng, game.full)
    return values, errors


def _play_round(game: Game, design: Design, remainder: Regression, guide: Guide | None, scale: Tensor) -> None:
    """Evaluate the head on `design`, and add to `remainder` what the guide leaves. The first round fits the guide."""
    is_first_round = remainder.draws == 0
    sign = side(game.empty)
    remainder.extend(design)
    for rows, part in game.parts(len(design)):
        inside, outside = part.mirrored(design.keep)
        inside.mul_(sign[rows])
        outside.mul_(sign[rows])
        if guide and is_first_round:
            guide.fit(rows, design, inside, outside)
        gaps = inside.sigmoid_().sub_(outside.sigmoid_())
        if guide:
            gaps.sub_(guide.gaps(rows, design))
        remainder.add(rows, design, gaps.div_(scale[rows]))


def margin(terms: int) -> float:
    """The share of the tolerance to aim at, as the norm of a few errors may lie well above what is expected."""
    return min(0.85, 1 / (1 + 3 / (2 * terms) ** 0.5))


def _scale(game: Game) -> Tensor:
    """The size of a row's values, (rows, 1). Dividing by it keeps a saturated head's squares from underflowing."""
    sign = side(game.empty)[:, 0]
    return torch.maximum(game.empty * sign, game.full * sign).sigmoid().clamp_min(1e-15)[:, None]
