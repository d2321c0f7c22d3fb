"""The metric with one player's values moved between rows (Breiman; Fisher, Rudin and Dominici)."""

import numpy as np
import torch
from scipy.special import ndtri

from fusionlens.attribution.game import owners
from fusionlens.attribution.row_terms import RowTerms
from fusionlens.errors import InputError
from fusionlens.head import CheckedSample, FusionHead

_BLOCK = 16384  # rows on the device at once
_ROUNDING = 1e-6


def metric_falls(
    head: FusionHead, rows: CheckedSample, weights: np.ndarray, *, by: str, metric: str, repeats: int, seed: int
) -> np.ndarray:
    """How far the metric falls when each player is shuffled: (weightings, players).

    Every player gets the same shuffles, so that re-encoding one input moves no result. No row keeps its own values.
    """
    if len(rows) < 2:
        raise InputError("Shuffling needs at least two rows. To explain a single row, use `shapley`.")
    evaluate, logits = head.evaluator(), head.logits(rows.z)
    owner = torch.as_tensor(owners(head.layout, by), device=head.network.device)
    players, y = int(owner[-1]) + 1, rows.labels
    cut = head.cut_for(logits, y)
    intact, shuffled = (RowTerms(metric, y, head.classes, cut, variants) for variants in (1, players))
    intact.add(logits[None])
    rng, donors = np.random.default_rng(seed), np.empty(len(rows), int)
    results = np.empty((players, *logits.shape), logits.dtype)
    for _ in range(repeats):
        order = rng.permutation(len(rows))
        donors[order] = np.roll(order, 1)
        for start in range(0, len(rows), _BLOCK):
            block = slice(start, start + _BLOCK)
            own, given = evaluate.tensor(rows.z[block]), evaluate.tensor(rows.z[donors[block]])
            results[:, block] = evaluate.shuffled(own, given, owner).transpose(0, 1).cpu().numpy()
        shuffled.add(results)
    falls = intact.resampled(weights) - shuffled.resampled(weights)
    return np.where(np.abs(falls) > _ROUNDING, falls, 0)


def reliance(falls: np.ndarray) -> np.ndarray:
    """The default score, from `metric_falls`: the square root of the fall.

    AUROC falls in proportion to the variance that an input adds to the log-odds, so the root is in proportion to
    its standard deviation, the scale of gradients and Shapley values. A root magnifies noise near zero, so the
    estimate is first shrunk by its standard error (Breiman's garrote). The resamples are not, and so stay as wide.
    """
    gains, error = np.maximum(falls, 0), falls[1:].std(0)
    gains[0] -= np.divide(error**2, gains[0], out=gains[0].copy(), where=gains[0] > error)
    return np.sqrt(gains)


def any_is_needed(falls: np.ndarray) -> bool:
    """Whether some player's fall is beyond chance, allowing for how many are tried."""
    return bool((falls[0] > ndtri(1 - 0.025 / falls.shape[1]) * falls[1:].std(0)).any())
