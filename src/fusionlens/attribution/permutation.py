"""The metric with one player's values moved between rows (Breiman; Fisher, Rudin and Dominici)."""

import numpy as np
import torch

from fusionlens.attribution.game import owners
from fusionlens.attribution.row_terms import RowTerms
from fusionlens.errors import InputError
from fusionlens.head import FusionHead, Rows

_BLOCK = 16384  # rows on the device at once


def shuffled_metric(
    head: FusionHead, rows: Rows, weights: np.ndarray, *, by: str, metric: str, repeats: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The metric as it is (weightings, 1), and with each player shuffled (weightings, players).

    Every player gets the same shuffles, so that re-encoding one input moves no result. No row keeps its own values.
    """
    if len(rows) < 2:
        raise InputError("Shuffling needs at least two rows. To explain a single row, use `shapley`.")
    evaluate, logits = head.evaluator(), head.logits(rows.z)
    owner = torch.as_tensor(owners(head.layout, by), device=head.network.device)
    players, threshold = int(owner[-1]) + 1, head.threshold_for(logits, rows.labels)
    intact, shuffled = (RowTerms(metric, rows.labels, threshold, variants) for variants in (1, players))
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
    return intact.resampled(weights), shuffled.resampled(weights)
