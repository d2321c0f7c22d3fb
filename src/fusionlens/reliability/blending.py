"""The curves and threshold of any pattern of absence, from a few stored numbers and with no fit of its own.

Thirty inputs have a billion patterns, and a served model has no rows to fit one on. But taking inputs away mostly moves
and tilts the complete curve, and each input does so in much the same way in any company. So the validation rows are
masked to a sample of patterns, and one regression learns the move, the tilt and the threshold from which are absent.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fusionlens.missing.patterns import distinct
from fusionlens.missing.validation_rows import ValidationRows
from fusionlens.reliability.curve_fitting import Curve
from fusionlens.reliability.logistic import fit_logistic
from fusionlens.reliability.state import Blend, PatternCurves, curve_position
from fusionlens.stats.calibration import equal_count_bins

_MOST_OWN_TERMS = 32  # inputs; less important ones count only by their share
_PATTERNS_BESIDE_ONE_AN_INPUT = 48
_BINS = 24
_WORTH = 16  # all masked copies of a row together count as so many rows. They share a label, so they differ little
_PRECISION = 0.1  # of the prior on each term but the constant
_RIDGE = 0.01


@dataclass(frozen=True)
class _Masked:
    """The validation rows that stand for one pattern, and what the model makes of them."""

    logits: np.ndarray
    y: np.ndarray
    cut: float

    @classmethod
    def of(cls, validation: ValidationRows, pattern: np.ndarray) -> Self:
        logits = validation.logits(pattern, validation.masked(pattern, np.arange(len(validation.y))))
        cut = validation.cut(pattern, None if (pattern & validation.telling).any() else logits)
        positions = validation.positions_for(pattern)
        return cls(logits[positions], validation.y[positions], cut)


def fit_blend(validation: ValidationRows, complete: PatternCurves, importance: tuple[float, ...], seed: int) -> Blend:
    """How the `complete` curves change with the inputs that are absent, whose shares of `importance` are given."""
    shares = np.maximum(importance, 0) + 1e-4
    free = np.flatnonzero(~validation.usual)
    own = np.sort(free[np.argsort(-shares[free], kind="stable")[:_MOST_OWN_TERMS]])
    blend = Blend(tuple(own.tolist()), tuple((shares / shares.sum()).tolist()))

    patterns = _sample(shares, free, _PATTERNS_BESIDE_ONE_AN_INPUT + len(own), seed)
    masked = [_Masked.of(validation, pattern) for pattern in patterns]
    terms = blend.terms(patterns)
    fits = [_moves_and_tilts(curve, label, masked, terms) for label, curve in enumerate(complete.curves)]
    blend = replace(blend, moves=tuple(move for move, _ in fits), tilts=tuple(tilt for _, tilt in fits))

    cuts = np.array([rows.cut for rows in masked])
    if np.isfinite(cuts).all() and (cuts != complete.cut).any():
        blend = replace(blend, cuts=_ridge(blend.terms(validation.deciding(patterns)), cuts))
    return blend


def _sample(shares: np.ndarray, free: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Up to `count` patterns of the `free` inputs, and that of none.

    Most lack few inputs, as patients do. Every other one lacks chiefly important inputs, where the curve changes most.
    """
    rng = np.random.default_rng(seed)
    by_importance = shares[free] ** 2 / (shares[free] ** 2).sum()
    patterns = np.zeros((1 + count, len(shares)), bool)
    for number, size in enumerate(np.geomspace(2, max(len(free) - 1, 2), count).round().astype(int), 1):
        patterns[number, rng.choice(free, size, replace=False, p=None if number % 2 else by_importance)] = True
    return distinct(patterns)


def _moves_and_tilts(
    curve: Curve, label: int, masked: list[_Masked], terms: np.ndarray
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The coefficients of the `terms` (patterns, terms) in the intercept and in the slope on `curve`'s log-odds."""
    designs, hits, sizes = [], [], []
    centre = float(np.median(curve.log_odds))
    for rows, pattern_terms in zip(masked, terms, strict=True):
        is_binary = rows.logits.shape[1] == 1
        members = np.ones(len(rows.y), bool) if is_binary else rows.logits.argmax(1) == label
        if not members.any():
            continue
        log_odds = curve.log_odds_at(curve_position(rows.logits[members])) - centre
        bins = equal_count_bins(log_odds, _BINS)
        sizes.append(np.bincount(bins).astype(float))
        hits.append(np.bincount(bins, rows.y[members] == (1 if is_binary else label)))
        means = np.bincount(bins, log_odds) / sizes[-1]
        designs.append(np.hstack([np.tile(pattern_terms, (len(means), 1)), np.outer(means, pattern_terms)]))

    count = terms.shape[1]
    if not designs:  # the class is never predicted
        return (0.0,) * count, (0.0,) * count
    weight = _WORTH / len(masked)
    precision = np.full((1, 2 * count), _PRECISION)
    precision[0, [0, count]] = _RIDGE
    start = np.zeros(2 * count)
    start[[0, count]] = centre, 1
    design = np.vstack(designs)[None]
    fits = fit_logistic(design, weight * np.hstack(hits)[None], weight * np.hstack(sizes)[None], precision, start)
    move, tilt = fits.coefficients[0].reshape(2, count)
    return tuple((move - centre * tilt).tolist()), tuple(tilt.tolist())


def _ridge(terms: np.ndarray, values: np.ndarray) -> tuple[float, ...]:
    penalty = _RIDGE * np.diag(np.arange(terms.shape[1]) > 0)
    return tuple(np.linalg.solve(terms.T @ terms + penalty, terms.T @ values).tolist())
