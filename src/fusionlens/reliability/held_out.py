"""Fit curves for any pattern of absence from labelled held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.stats import rankdata

from fusionlens.head import CheckedSample, FusionHead
from fusionlens.missing.patterns import by_pattern
from fusionlens.reliability.curve import BIN_COUNTS, Curve, fit_curve
from fusionlens.reliability.curves import Gain, PatternCurves, class_risks, position
from fusionlens.reliability.novelty import Whitener
from fusionlens.stats.estimates import mean
from fusionlens.stats.metrics import log_losses, predictions_at
from fusionlens.stats.resampling import RESAMPLES, Bootstrap

_FEWEST_ROWS = 50
_USUAL = 0.05
_GAIN_POINTS = 17


@dataclass(frozen=True)
class ModelOutputs:
    """Rows as the model saw them, and what it made of them."""

    z: np.ndarray
    logits: np.ndarray
    calls: np.ndarray


def usual_gaps(missing: np.ndarray) -> np.ndarray:
    """The inputs whose absence makes no pattern: those that are often absent, where gaps are everywhere.

    With lab values in intensive care, hardly any row is complete and most patterns occur a few times. The rows that
    could be masked to one are then few, and sicker than the rest, so a curve on the rows as they come is better.
    """
    shared = sum(len(rows) for _, rows in by_pattern(missing) if len(rows) >= 2 * _FEWEST_ROWS)
    everywhere = missing.any(1).mean() > 0.9 and shared < len(missing) / 2
    return everywhere & (missing.mean(0) >= _USUAL)


class HeldOut:
    """Patterns that are passed to its methods must not hold the `usual` gaps."""

    def __init__(
        self,
        head: FusionHead,
        rows: CheckedSample,
        *,
        resamples: int = RESAMPLES,
        bin_counts: tuple[int, ...] = BIN_COUNTS,
        seed: int = 0,
    ) -> None:
        self.head, self.rows, self.y, self.bin_counts = head, rows, rows.labels, bin_counts
        self.bootstrap = Bootstrap(rows.patients, resamples, seed=seed)
        self.usual = usual_gaps(rows.missing)
        self.missing = rows.missing & ~self.usual

    def rows_for(self, pattern: np.ndarray) -> np.ndarray:
        """The rows that have every input which `pattern` has; where those are few, also the nearest to that."""
        if not self.missing.any():
            return np.arange(len(self.y))
        lacking = self.missing[:, ~pattern].sum(1)
        enough = min(max(_FEWEST_ROWS, len(lacking) // 10), len(lacking))
        return np.flatnonzero(lacking <= np.partition(lacking, enough - 1)[enough - 1])

    def masked(self, pattern: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        z = self.rows.z if len(chosen) == len(self.rows) else self.rows.z[chosen]
        return (
            np.where(pattern[self.head.layout.owner], self.head.moments.absent.astype(z.dtype), z)
            if pattern.any()
            else z
        )

    def curve(self, values: np.ndarray, events: np.ndarray, chosen: np.ndarray) -> Curve:
        return fit_curve(values, events, self.bootstrap, chosen, self.bin_counts)

    def curves_by_call(self, values: np.ndarray, calls: np.ndarray, chosen: np.ndarray) -> tuple[Curve, ...]:
        """For each class, how often a call of it is right."""
        right = calls == self.y[chosen]
        return tuple(
            self.curve(values[mine], right[mine], chosen[mine]) for mine in calls == np.c_[: self.head.classes]
        )

    def fit(self, pattern: np.ndarray) -> PatternCurves:
        chosen = self.rows_for(pattern)
        z = self.masked(pattern, chosen)
        logits = self._logits(pattern, z)
        cut = self.head.cut_for(logits, self.y[chosen])
        limits = Whitener(self.head.moments, ~pattern[self.head.layout.owner]).limits(z)
        fitted = self._fit(pattern, logits, chosen, cut, limits)
        # A test that was not ordered says something of the patient. Where those who truly have this pattern
        # differ from the rows that were masked to it, they speak for themselves.
        own = (self.missing[chosen] == pattern).all(1)
        if _FEWEST_ROWS <= own.sum() < len(own) and self._miscalibrated(fitted, logits[own], chosen[own]):
            return self._fit(pattern, logits[own], chosen[own], cut, limits)
        return fitted

    def gains(self, pattern: np.ndarray, curves_for: Callable[[np.ndarray], PatternCurves]) -> dict[str, Gain]:
        """For each absent input, the fall in calibrated log-loss when rows that have it are given it back."""
        gains, inputs = {}, np.eye(len(pattern), dtype=bool)
        for absent in np.flatnonzero(pattern | self.usual):
            patterns = (pattern | inputs[absent], pattern & ~inputs[absent])
            chosen = self.rows_for(patterns[1])
            chosen = chosen[~self.rows.missing[chosen, absent]]
            if len(chosen) < 2:
                continue
            logits = [self._logits(p, self.masked(p, chosen)) for p in patterns]
            # A usual gap has no curves of its own, and those who have such an input are not like the rest.
            before, after = (
                _calibrated_losses(
                    self._fit(p, out, chosen, 0, (0, 0)) if self.usual[absent] else curves_for(p), out, self.y[chosen]
                )
                for p, out in zip(patterns, logits, strict=True)
            )
            gains[self.head.layout.names[absent]] = _smooth(
                position(logits[0]), before - after, self.bootstrap.units[chosen]
            )
        return gains

    def _logits(self, pattern: np.ndarray, z: np.ndarray) -> np.ndarray:
        # With nothing left, all rows tie, and rounding must not rank them.
        return self.head.logits(z[:1]).repeat(len(z), 0) if pattern.all() else self.head.logits(z)

    def _fit(
        self, pattern: np.ndarray, logits: np.ndarray, chosen: np.ndarray, cut: float, limits: tuple[float, float]
    ) -> PatternCurves:
        missing, y = self.head.layout.named(pattern), self.y[chosen]
        if self.head.classes == 2:
            return PatternCurves(missing, cut, (self.curve(position(logits), y == 1, chosen),), 1.0, limits)
        best = minimize_scalar(
            lambda t: log_losses(logits / np.exp(t), y).mean(), bounds=(-3, 5), options={"xatol": 0.01}
        )
        curves = self.curves_by_call(position(logits), logits.argmax(1), chosen)
        return PatternCurves(missing, cut, curves, float(np.exp(best.x)), limits)

    def _miscalibrated(self, fitted: PatternCurves, logits: np.ndarray, chosen: np.ndarray) -> bool:
        y, risks = self.y[chosen], _risks(fitted, logits)
        gaps = [mean((y == k) - risks[:, k], self.rows.patients[chosen]) for k in range(self.head.classes)]
        return any(gap.low > 0 or gap.high < 0 for gap in gaps)


def _risks(fitted: PatternCurves, logits: np.ndarray) -> np.ndarray:
    calls = predictions_at(logits, fitted.cut)
    return class_risks(logits, calls, fitted.reliability(logits, calls)[0], fitted.temperature)


def _calibrated_losses(fitted: PatternCurves, logits: np.ndarray, y: np.ndarray) -> np.ndarray:
    # No rows can vouch for a risk far below one in their number, and one such miss must not swamp a gain.
    return -np.log(np.maximum(_risks(fitted, logits)[np.arange(len(y)), y], 0.1 / len(y)))


def _smooth(positions: np.ndarray, values: np.ndarray, units: np.ndarray) -> Gain:
    """The mean of `values` among rows of about the same rank in `positions`."""
    ranks = (rankdata(positions) - 0.5) / len(positions)
    points = np.unique(np.quantile(positions, np.linspace(0.01, 0.99, _GAIN_POINTS), method="nearest"))
    width, means, errors = 0.3 * len(ranks) ** -0.2, [], []
    for point in points:
        weights = np.exp(-0.5 * ((ranks - ranks[(positions == point).argmax()]) / width) ** 2)
        weights /= weights.sum()
        means.append(float(weights @ values))
        errors.append(float(np.linalg.norm(np.bincount(units, weights * (values - means[-1])))))
    return Gain(tuple(points.tolist()), tuple(means), tuple(errors))
