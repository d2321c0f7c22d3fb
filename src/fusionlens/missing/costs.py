"""The cheapest sets of inputs that keep performance."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from fusionlens.errors import InputError
from fusionlens.head import CheckedSample, InputPredictor, Layout
from fusionlens.missing.patterns import MAX_PAIRED, named
from fusionlens.stats.estimates import area_under_roc

TOLERANCE = 0.02  # the fall in AUROC that still counts as keeping performance


def prices(layout: Layout, costs: Mapping[str, float]) -> np.ndarray:
    """Each input's cost. One that is not named is free."""
    layout.mask(costs)
    values = np.array([costs.get(name, 0) for name in layout.names], float)
    if not (np.isfinite(values) & (values >= 0)).all():
        raise InputError("Costs must be numbers, and none may be negative.")
    return values


def greedy_path(predictor: InputPredictor, rows: CheckedSample, price: np.ndarray) -> np.ndarray:
    """Patterns to try where there are too many to try all: drop the input that loses least per cost, and repeat."""
    pattern = np.zeros(len(price), bool)
    path: list[np.ndarray] = []
    auroc = _aurocs(predictor, rows, pattern[None])[0]
    loss_per_cost = np.zeros(len(price))
    while len(left := np.flatnonzero(~pattern & (price > 0))):
        if path:  # with very many inputs, look again only at those that last looked cheapest to lose
            left = left[np.argsort(loss_per_cost[left], kind="stable")[:MAX_PAIRED]]
        candidates = pattern | np.eye(len(price), dtype=bool)[left]
        aurocs = _aurocs(predictor, rows, candidates)
        loss_per_cost[left] = (auroc - aurocs) / price[left]
        best = loss_per_cost[left].argmin()
        pattern = candidates[best]
        auroc = aurocs[best]
        path.append(pattern)
    return np.array(path, bool).reshape(-1, len(price))


def frontier(table: pd.DataFrame, layout: Layout, price: np.ndarray, tolerance: float) -> pd.DataFrame:
    """The sets that no cheaper set matches in AUROC, cheapest first, and always the full set.

    Free inputs are always used: dropping one saves nothing, and would only chase noise. The index is that of `table`.
    """
    absent = named(layout, table["missing"])
    sets = table.assign(uses=[layout.named(~pattern) for pattern in absent], cost=~absent @ price)
    sets = sets[~absent[:, price == 0].any(1)].sort_values(["cost", "loss"], kind="stable")
    best_so_far = sets["loss"].cummin().shift(fill_value=np.inf)
    sets = sets[(sets["loss"] < best_so_far) | (sets["missing"].map(len) == 0)]
    columns = ["uses", "missing", "cost", "auroc", "auroc_low", "auroc_high", "loss", "loss_low", "loss_high"]
    return sets[columns].assign(keeps=sets["loss"] <= tolerance, surely=sets["loss_high"] <= tolerance)


def _aurocs(predictor: InputPredictor, rows: CheckedSample, patterns: np.ndarray) -> np.ndarray:
    by_pattern = predictor.logits_without(rows.z, patterns)
    return np.array([area_under_roc(logits, rows.labels, rows.patients).value for logits in by_pattern])
