"""Shapley values of many players, by regression on sampled coalitions (Lundberg and Lee's KernelSHAP).

Coalition sizes are drawn evenly and each coalition is paired with its complement. All rows share the coalitions, so
the regression is a matrix product. Most of its noise would come from the sigmoid, not from the network, so a guide
takes that away: the sigmoid of an additive fit to the row's log-odds. The guide's own Shapley values are estimated
on many more coalitions, which cost no evaluation of the head, and the head is left to explain the remainder.

Coalitions come in rounds, and a row leaves when its own estimated error is small enough. So its result does not
depend on the other rows, and as only running sums are kept, memory does not depend on the tolerance.
"""

from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from numpy.polynomial.legendre import legvander
from torch import Tensor

from fusionlens.attribution import exact
from fusionlens.attribution.game import Game, side, sigmoid_gap
from fusionlens.head.dense import product

MARGIN = 0.85  # the error is itself estimated, so stop a little below the tolerance
MAX_COALITIONS = 1 << 22

_TRENDS = 3  # odd polynomials of a coalition's size: they favour no player, and soak up noise
_GUIDE_DRAWS = 8  # coalitions for the guide, for each one that the head is evaluated on
_WIDEST_GUIDE = 512  # beyond so many players, the guide's regression costs more than it saves


@dataclass(frozen=True)
class _Design:
    keep: Tensor  # (coalitions, players), bool
    signs: Tensor  # keep - 1/2
    bow: Tensor  # (coalitions,), 1 at half the players, and 0 at none or all
    weight: Tensor  # (coalitions,), the Shapley kernel over the chance of being drawn
    weighted: Tensor  # (terms, coalitions), the regressors times `weight`
    gram: Tensor  # (terms, terms)

    @classmethod
    def draw(cls, coalitions: int, players: int, rng: np.random.Generator, like: Tensor) -> "_Design":
        quantiles = (np.arange(coalitions) + rng.random()) / coalitions
        sizes = 1 + (quantiles * (players - 1) / 2).astype(int)  # the complements supply the upper half
        noise = rng.random((coalitions, players), dtype=np.float32)
        cuts = np.sort(noise, axis=1)[np.arange(coalitions), sizes - 1]
        keep = torch.as_tensor(noise <= cuts[:, None], device=like.device)
        members = keep.to(like)
        share = members.mean(1)
        trends = legvander(2 * share.cpu().numpy() - 1, 2 * _TRENDS - 1)[:, 1::2]
        terms = torch.cat([members - share[:, None], torch.as_tensor(trends).to(like)], 1).T.contiguous()
        bow = 4 * share * (1 - share)
        weighted = terms / bow
        return cls(keep, members - 0.5, bow, 1 / bow, weighted, product(weighted, terms).double())


class _Regression:
    """Running sums of a weighted least-squares fit for each row, all on the same coalitions."""

    def __init__(self, game: Game) -> None:
        self.players, self.draws = game.players, 0
        terms = self.players + _TRENDS
        self.moments = game.z.new_zeros(len(game), terms, dtype=torch.float64)
        self.squares = self.moments.new_zeros(len(game))
        # The players' regressors add up to zero. This term fixes the free constant: their slopes add up to zero too.
        self.gram = self.moments.new_zeros(terms, terms)
        self.gram[: self.players, : self.players] = 1

    def extend(self, design: _Design) -> None:
        self.gram += design.gram
        self.draws += len(design.keep)
        self.inverse = torch.cholesky_inverse(torch.linalg.cholesky(self.gram))

    def add(self, rows: slice, design: _Design, values: Tensor) -> None:
        self.moments[rows] += product(values, design.weighted)
        self.squares[rows] += values.square() @ design.weight

    def solve(self) -> tuple[Tensor, Tensor]:
        """The players' slopes (rows, players), and the expected sum of their squared errors (rows,)."""
        slopes = self.moments @ self.inverse
        residual = (self.squares - (slopes * self.moments).sum(1)).clamp_min(0) / (self.draws - len(self.gram))
        block = self.inverse[: self.players, : self.players]
        spread = block.trace() - block.sum() / self.players
        slopes = slopes[:, : self.players]
        return slopes - slopes.mean(1, keepdim=True), residual * spread

    def keep(self, rows: Tensor) -> None:
        self.moments, self.squares = self.moments[rows], self.squares[rows]


def sampled_values(game: Game, tolerance: float, seed: int) -> tuple[Tensor, Tensor]:
    """Shapley values (rows, players), and the estimated L2 norm of each row's error."""
    players, guided = game.players, game.players <= _WIDEST_GUIDE
    values = game.z.new_zeros(len(game), players, dtype=torch.float64)
    errors, active = values.new_zeros(len(game)), torch.arange(len(game), device=values.device)
    remainder, of_guide = _Regression(game), _Regression(game)
    guide = game.z.new_zeros(len(game), players + 2)  # the slopes, centre and bow of its log-odds
    rng = np.random.default_rng(seed)
    for turn in count():
        size = 2 * players + 32 if turn == 0 else min(remainder.draws // 2, max(1024, 2 * players))
        design = _Design.draw(size, players, rng, game.z)
        remainder.extend(design)
        for rows, part in game.parts(size):
            sign = side(part.empty)
            inside, outside = (odds * sign for odds in part.mirrored(design.keep))
            if turn == 0 and guided:
                guide[rows] = _fit_guide(part, design, remainder, inside, outside)
            gap = inside.sigmoid_().sub_(outside.sigmoid_()).sub_(_guide_gap(guide[rows], design))
            remainder.add(rows, design, gap.div_(_scale(part)))
        slopes, variance = remainder.solve()
        if guided:
            design = _Design.draw(_GUIDE_DRAWS * size, players, rng, game.z)
            of_guide.extend(design)
            for rows, part in game.parts(len(design.keep)):
                of_guide.add(rows, design, _guide_gap(guide[rows], design).div_(_scale(part)))
            guide_slopes, guide_variance = of_guide.solve()
            slopes, variance = slopes + guide_slopes, variance + guide_variance

        unit = _scale(game).double() / 2  # a gap between complements counts every player twice
        estimate = slopes * unit * side(game.empty) + sigmoid_gap(game.full, game.empty)[:, None] / players
        error = variance.sqrt() * unit[:, 0]
        values[active], errors[active] = estimate, error
        unfinished = error > MARGIN * tolerance * estimate.norm(dim=1) + 1e-6 * unit[:, 0]
        game, active, guide = game.take(unfinished), active[unfinished], guide[unfinished]
        remainder.keep(unfinished)
        of_guide.keep(unfinished)
        if not len(active) or 2 * remainder.draws >= MAX_COALITIONS:
            break
        if players <= exact.MAX_PLAYERS and 4 * remainder.draws >= 2**players:
            values[active], errors[active] = exact.exact_values(game), 0
            break
    return values, errors


def _scale(game: Game) -> Tensor:
    """The size of a row's values, (rows, 1). Dividing by it keeps a saturated head's squares from underflowing."""
    sign = side(game.empty)[:, 0]
    return torch.maximum(game.empty * sign, game.full * sign).sigmoid().clamp_min(1e-15)[:, None]


def _fit_guide(game: Game, design: _Design, regression: _Regression, inside: Tensor, outside: Tensor) -> Tensor:
    """An additive model of the log-odds, bowed with the coalition's size, that is exact for no and for all players."""
    players, sign = game.players, side(game.empty)
    empty, full = game.empty[:, None] * sign, game.full[:, None] * sign
    hat = regression.inverse.to(inside)
    slopes = product(product((inside - outside) / 2, design.weighted), hat[:players])
    slopes += (full - empty) / players - slopes.mean(1, keepdim=True)
    centre = (empty + full) / 2
    bow = ((inside + outside) / 2 - centre) @ (design.bow / design.bow.square().sum())
    guide = torch.cat([slopes, centre, bow[:, None]], 1)

    def unexplained(gap: Tensor) -> Tensor:
        moments = product(gap, design.weighted)
        return gap.square() @ design.weight - (product(moments, hat) * moments).sum(1)

    # A forest's or a linear probability's log-odds are far from additive: such rows do better unguided.
    gap = inside.sigmoid() - outside.sigmoid()
    return guide * (unexplained(gap - _guide_gap(guide, design)) < unexplained(gap))[:, None]


def _guide_gap(guide: Tensor, design: _Design) -> Tensor:
    """The guide at each coalition less the guide at its complement: (rows, coalitions)."""
    step = product(guide[:, :-2].contiguous(), design.signs)
    middle = torch.addr(guide[:, -2:-1], guide[:, -1], design.bow)
    return (middle + step).sigmoid_().sub_(middle.sub_(step).sigmoid_())
