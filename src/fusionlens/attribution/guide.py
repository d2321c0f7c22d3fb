"""A control variate for sampled Shapley values: a game that is close to the head's, and nearly free to play."""

import torch
from torch import Tensor

from fusionlens.attribution.coalitions import Design, Regression
from fusionlens.attribution.game import Game
from fusionlens.head.dense import product

# The guide treats players alike but for two numbers, so a player's value is a smooth function of those. These are
# the powers of the slope and of its drift that the function is built from.
_POWERS = ((0, 0), (1, 0), (2, 0), (3, 0), (4, 0), (0, 1), (1, 1), (2, 1), (0, 2))


class Guide:
    """For each row, the sigmoid of a sum over the players, whose slopes drift with the coalition's size."""

    def __init__(self, game: Game, design: Design) -> None:
        self.players = game.players
        self.odd = game.full.new_zeros(len(game), design.odd.shape[1])
        self.even = game.full.new_zeros(len(game), design.even.shape[1])
        self.basis = game.full.new_zeros(len(game), self.players, len(_POWERS))
        self.regression = Regression(len(game), self.players, game.full.device)

    def fit(self, rows: slice, design: Design, inside: Tensor, outside: Tensor) -> None:
        """Fit these rows to the head's log-odds at the coalitions and at their complements."""
        odd_hat, even_hat = design.hats
        self.odd[rows] = product(inside - outside, odd_hat) / 2
        self.even[rows] = product(inside + outside, even_hat) / 2

        def unexplained(gaps: Tensor) -> Tensor:
            return (gaps - product(product(gaps, odd_hat), design.odd)).square_() @ design.weight

        # The log-odds of a forest, or of a linear probability, are far from linear: such rows do better unguided.
        gaps = inside.sigmoid() - outside.sigmoid()
        guide_helps = unexplained(gaps - self.gaps(rows, design)) < unexplained(gaps)
        self.odd[rows] *= guide_helps[:, None]
        slope = _unit(self.odd[rows, : self.players])
        drift = _unit(self.even[rows, : self.players])
        self.basis[rows] = torch.linalg.qr(torch.stack([slope**a * drift**b for a, b in _POWERS], 2)).Q

    def gaps(self, rows: slice, design: Design) -> Tensor:
        """The guide at each coalition less the guide at its complement: (rows, coalitions)."""
        step = product(self.odd[rows], design.odd)
        middle = product(self.even[rows], design.even)
        return (middle + step).sigmoid_().sub_(middle.sub_(step).sigmoid_())

    def solve(self) -> tuple[Tensor, Tensor]:
        """The players' slopes in the guide (rows, players), and the expected sum of their squared errors (rows,).

        The slopes are shrunk toward the smooth function, as far as noise explains the rest.
        """
        slopes, variance = self.regression.solve()
        smooth = (self.basis @ (slopes.to(self.basis)[:, None] @ self.basis).mT)[..., 0]
        rough = slopes - smooth
        smooth_share = (len(_POWERS) - 1) / (self.players - 1)  # of the noise
        signal_share = (1 - variance * (1 - smooth_share) / rough.square().sum(1).clamp_min(1e-30)).clamp_min(0)
        slopes = smooth + signal_share[:, None] * rough
        return slopes - slopes.mean(1, keepdim=True), variance * (smooth_share + signal_share * (1 - smooth_share))

    def keep(self, rows: Tensor) -> None:
        """Drop all but the rows in this mask."""
        self.odd = self.odd[rows]
        self.even = self.even[rows]
        self.basis = self.basis[rows]
        self.regression.keep(rows)


def _unit(values: Tensor) -> Tensor:
    return values / values.abs().amax(1, keepdim=True).clamp_min(1e-30)
