"""Signed contributions for each row."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fusionlens.attribution import exact
from fusionlens.attribution import interactions as pairwise
from fusionlens.attribution.game import By, Game, by_input, games, owners
from fusionlens.attribution.gradients import path_integrals
from fusionlens.attribution.results import Contributions
from fusionlens.attribution.sampled import sampled_values
from fusionlens.errors import InputError
from fusionlens.head import FusionHead

_ALWAYS_EXACT = 12  # players


def shapley(
    head: FusionHead,
    z: Any,
    *,
    by: By = "input",
    tolerance: float = 0.05,
    interactions: bool = False,
    patients: Any = None,
    missing: Any = None,
    seed: int = 0,
) -> Contributions:
    """Shapley values of each row's probability, against the training mean.

    Up to 12 players the values are exact. Beyond that they are sampled until each row meets the tolerance.

    Args:
        z: fusion features, (rows, columns).
        by: whether the players are whole inputs or single columns.
        tolerance: the relative L2 error to allow. With 0, the values are exact for up to 20 players.
        interactions: also give the Shapley interaction index of every pair, for up to 64 players.
        patients: only checked, as nothing is resampled.
        missing: the inputs that the rows lack. They hold what the model then receives, which for a category
            is not the mean, and so may contribute.
    """
    rows, names = head.rows(z, patients=patients, missing=missing), _players(head, by)
    if not (tolerance == 0 or 1e-4 <= tolerance < 1):
        raise InputError(f"`tolerance` is a relative error from 0.0001 to below 1, or 0 for exact; not {tolerance!r}.")
    if tolerance == 0 and len(names) > exact.MAX_PLAYERS:
        raise InputError(f"Exact values are limited to {exact.MAX_PLAYERS} players, not {len(names)}. Set a tolerance.")
    if interactions and not 2 <= len(names) <= pairwise.MAX_PLAYERS:
        raise InputError(f"Interactions need from 2 to {pairwise.MAX_PLAYERS} players, not {len(names)}.")

    def explain(game: Game) -> tuple[Tensor, Tensor]:
        if tolerance == 0 or game.players <= _ALWAYS_EXACT:
            parts = [exact.exact_values(game, pairs=pairs) for pairs in (False, True)[: 1 + interactions]]
            return torch.cat(parts, 1), torch.zeros_like(game.full)
        if not interactions:
            return sampled_values(game, tolerance, seed)
        values, error = sampled_values(game, tolerance / 2, seed)
        pairs, pair_error = pairwise.sampled_interactions(game, tolerance / 2 * values.norm(dim=1), tolerance, seed)
        return torch.cat([values, pairs], 1), torch.hypot(error, pair_error)

    pairs = list(combinations(names, 2)) if interactions else []
    result = _collect(head, z, rows.z, by, range(len(names) + len(pairs)), explain)
    if result.error > max(tolerance, 1e-4) and np.abs(result.values.to_numpy()).max() > 1e-4:
        warnings.warn(f"Sampling reached its limit at a relative error of {result.error:.2g}.", stacklevel=2)
    values, rest = result.values.iloc[:, : len(names)], result.values.iloc[:, len(names) :]
    return replace(
        result,
        values=values.set_axis(names, axis=1),
        interactions=rest.set_axis(pd.MultiIndex.from_tuples(pairs), axis=1) if interactions else None,
    )


def integrated_gradients(
    head: FusionHead, z: Any, *, by: By = "input", steps: int = 64, missing: Any = None
) -> Contributions:
    """Integrated gradients of each row's probability, from the training mean. An input gets its columns' sum."""
    rows, names = head.rows(z, missing=missing), _players(head, by)
    if not 1 <= steps <= 4096:
        raise InputError(f"`steps` must be from 1 to 4096, not {steps!r}.")

    def explain(game: Game) -> tuple[Tensor, Tensor]:
        values = path_integrals(game, head.moments, steps).cpu()
        gap = values.sum(1) - (game.full.sigmoid() - game.empty.sigmoid()).cpu()
        return torch.from_numpy(by_input(values.numpy(), head.layout)) if by == "input" else values, gap

    return _collect(head, z, rows.z, by, names, explain)


def _players(head: FusionHead, by: str) -> list[str]:
    owners(head.layout, by)
    return list(head.layout.names) if by == "input" else head.layout.columns


def _collect(
    head: FusionHead, given: Any, z: np.ndarray, by: str, names: Any, explain: Callable[[Game], tuple[Tensor, Tensor]]
) -> Contributions:
    values, ends = np.empty((len(z), len(names))), np.empty((2, len(z)))
    explained, squared_error, start = np.empty(len(z), np.int64), 0.0, 0
    for game in games(head, z, by):
        block, start = slice(start, start + len(game)), start + len(game)
        found, error = explain(game)
        values[block], explained[block] = found.cpu().numpy(), game.target.cpu().numpy()
        ends[:, block] = torch.stack([game.full, game.empty]).double().sigmoid().cpu().numpy()
        squared_error += float(error.square().sum())
    frame = pd.DataFrame(values, given.index if isinstance(given, pd.DataFrame) else None, names, copy=False)
    norm = float(np.linalg.norm(values))
    return Contributions(frame, ends[0], ends[1], explained, squared_error**0.5 / norm if norm else 0.0)
