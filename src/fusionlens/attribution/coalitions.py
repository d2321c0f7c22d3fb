"""Sampled coalitions, and the regression that turns a game's values on them into Shapley values."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fusionlens.head.dense import product

_TRENDS = 3  # polynomials of a coalition's size: they favour no player, and soak up noise


class Design:
    """Coalitions of evenly spread sizes. Each stands for itself and its complement.

    Attributes:
        keep: (coalitions, players), bool.
        odd, even: (coalitions, terms), regressors that change sign for the complement and that do not. Each starts
            with one term for each player.
        weight: (coalitions,), the Shapley kernel over the chance of being drawn.
    """

    def __init__(self, coalitions: int, players: int, rng: np.random.Generator, like: Tensor) -> None:
        quantiles = (np.arange(coalitions) + rng.random()) / coalitions
        sizes = 1 + (quantiles * (players - 1) / 2).astype(int)  # the complements supply the upper half
        noise = rng.random((coalitions, players), dtype=np.float32)
        cuts = np.sort(noise, axis=1)[np.arange(coalitions), sizes - 1]
        self.keep = torch.as_tensor(noise <= cuts[:, None], device=like.device)
        members = self.keep.to(like)
        share = members.mean(1, keepdim=True)
        centred = members - share
        tilt = 2 * share - 1  # from -1 for the empty coalition to 1 for the full one
        trends = torch.cos(torch.arange(2 * _TRENDS).to(like) * tilt.acos())  # Chebyshev's polynomials
        self.odd = torch.cat([centred, trends[:, 1::2]], 1)
        self.even = torch.cat([centred * tilt, trends[:, ::2]], 1)
        self.weight = 1 / (1 - tilt[:, 0].square())
        self.weighted = (self.odd * self.weight[:, None]).T.contiguous()

    def __len__(self) -> int:
        return len(self.keep)

    @cached_property
    def hats(self) -> list[Tensor]:
        """For `odd` and for `even`, the matrix (terms, coalitions) that turns values into fitted coefficients."""
        hats = []
        for terms in (self.odd.double(), self.even.double()):
            gram = (terms.T * self.weight) @ terms
            gram.diagonal().add_(1e-4 * gram.diagonal().median())
            hats.append(torch.linalg.solve(gram, terms.T * self.weight).to(self.odd).contiguous())
        return hats


class Regression:
    """Running sums of a weighted least-squares fit for each row, all on the same coalitions."""

    def __init__(self, rows: int, players: int, device: torch.device) -> None:
        self.players = players
        self.draws = 0
        self.moments = torch.zeros(rows, players + _TRENDS, dtype=torch.float64, device=device)
        self.squares = self.moments.new_zeros(rows)
        # The players' regressors add up to zero. This term fixes the free constant: their slopes add up to zero too.
        self.gram = self.moments.new_zeros(players + _TRENDS, players + _TRENDS)
        self.gram[:players, :players] = 1

    def extend(self, design: Design) -> None:
        """Take in further coalitions. Every row's values on them must then be given to `add`."""
        self.gram += product(design.weighted, design.odd.T)
        self.draws += len(design)

    def add(self, rows: slice, design: Design, gaps: Tensor) -> None:
        """Count these rows' values at each coalition less those at its complement. Overwrites `gaps`."""
        self.moments[rows] += product(gaps, design.weighted)
        self.squares[rows] += gaps.square_() @ design.weight

    def solve(self) -> tuple[Tensor, Tensor]:
        """The players' slopes (rows, players), and the expected sum of their squared errors (rows,)."""
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(self.gram))
        slopes = self.moments @ inverse
        residual = (self.squares - (slopes * self.moments).sum(1)).clamp_min(0) / (self.draws - len(self.gram))
        slopes = slopes[:, : self.players]
        block = inverse[: self.players, : self.players]
        return slopes - slopes.mean(1, keepdim=True), residual * (block.trace() - block.sum() / self.players)

    def keep(self, rows: Tensor) -> None:
        """Drop all but the rows in this mask."""
        self.moments = self.moments[rows]
        self.squares = self.squares[rows]
