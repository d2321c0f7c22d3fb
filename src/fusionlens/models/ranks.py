"""`scaling: rank`, for skewed measurements with many gaps, of which both a high and a low value can be a bad sign."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

LEVELS = np.linspace(0.01, 0.99, 50)


@dataclass(frozen=True)
class Ranks:
    quantiles: tuple[tuple[float, ...], ...]  # for each column, at `LEVELS`
    absent: float  # the share of training rows that lack the input

    @classmethod
    def fit(cls, values: np.ndarray) -> "Ranks":
        quantiles = pd.DataFrame(values).quantile(LEVELS).fillna(0).to_numpy().T
        return cls(tuple(map(tuple, quantiles.tolist())), float(np.isnan(values).all(1).mean()))

    def columns(self, values: np.ndarray, *, mark_absent: bool) -> np.ndarray:
        """Each value's rank, then its distance from the middle, then the mark; all roughly standardised."""
        ranks = np.column_stack([_centred_rank(*pair) for pair in zip(values.T, self.quantiles, strict=True)])
        parts = [ranks * 12**0.5, (np.abs(ranks) - 0.25) * 48**0.5]
        if mark_absent:  # unscaled, the mark of a test that is seldom ordered would be lost among the other columns
            spread = np.sqrt(self.absent * (1 - self.absent)) or np.inf
            parts.append(np.clip((np.isnan(values).all(1, keepdims=True) - self.absent) / spread, -3, 3))
        return np.nan_to_num(np.hstack(parts)).astype(np.float32)


def _centred_rank(values: np.ndarray, quantiles: tuple[float, ...]) -> np.ndarray:
    """From -0.5 to 0.5, and slowly on past the training range, so that an absurd value can still be told."""
    knots, place = np.unique(quantiles, return_inverse=True)
    if len(knots) == 1:  # the model can have learned nothing of a column that never varied
        return np.full(len(values), np.nan)
    inside = np.interp(values, knots, np.bincount(place, LEVELS) / np.bincount(place))
    beyond = (values - np.clip(values, knots[0], knots[-1])) / (knots[-1] - knots[0])
    return inside - 0.5 + np.sign(beyond) * np.log1p(np.abs(beyond)) / 2
