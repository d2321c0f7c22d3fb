"""`Curves`: the fitted state that users store. It holds no patient rows."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax

from fusionlens.reliability.curve import Curve
from fusionlens.stats.estimates import Z
from fusionlens.stats.metrics import class_log_odds


@dataclass(frozen=True)
class Gain:
    """The fall in calibrated log-loss from obtaining an input, and its standard error, at points of `position`."""

    points: tuple[float, ...]
    value: tuple[float, ...]
    error: tuple[float, ...]

    def band(self, positions: np.ndarray) -> np.ndarray:
        """The gain, and the low and high ends of its 95% band: (3, rows)."""
        value, error = (np.interp(positions, self.points, part) for part in (self.value, self.error))
        return value + np.outer([0, -Z, Z], error)


@dataclass(frozen=True)
class PatternCurves:
    """What held-out rows say about the model when the inputs in `missing` are absent."""

    missing: tuple[str, ...]
    cut: float  # the log-odds from which a row is called positive
    curves: tuple[Curve, ...]  # on `position`. Two classes: one, of the risk. More: one a call, of its being right
    temperature: float  # with more than two classes, shares the risk that is left among those not called
    limits: tuple[float, float]  # of `novelty.distances`, past which a row is out of range
    gains: dict[str, Gain] = field(default_factory=dict)  # by absent input

    def reliability(self, logits: np.ndarray, calls: np.ndarray) -> np.ndarray:
        """The chance that each call is right, and its band: (3, rows)."""
        if logits.shape[1] > 1:
            return band_by_call(self.curves, position(logits), calls)
        return of_call(self.curves[0].band(position(logits)), calls)


@dataclass(frozen=True)
class Curves:
    """Enough to give new rows their call, calibrated risk, reliability, out-of-range flag and next test."""

    inputs: tuple[str, ...]
    score: str  # any but "probability" is fitted again from the reference rows
    class_shares: tuple[float, ...]  # among the held-out rows
    importance: tuple[float, ...]  # each input's share, for equation 6.11
    patterns: tuple[PatternCurves, ...]  # the first lacks nothing
    seed: int = 0
    usual_gaps: tuple[str, ...] = ()  # inputs whose absence makes no pattern; see `held_out.usual_gaps`


def position(logits: np.ndarray) -> np.ndarray:
    """Where rows stand on a probability curve: the log-odds of the positive class, or of the likeliest of several."""
    return logits[:, 0].astype(np.float64) if logits.shape[1] == 1 else class_log_odds(logits).max(1)


def of_call(band: np.ndarray, calls: np.ndarray) -> np.ndarray:
    """With two classes, turn a band of risk into one of the call's being right, or back."""
    return np.where(calls == 1, band, 1 - band[[0, 2, 1]])


def band_by_call(curves: tuple[Curve, ...], values: np.ndarray, calls: np.ndarray) -> np.ndarray:
    band = np.empty((3, len(values)))
    for call, curve in enumerate(curves):
        band[:, calls == call] = curve.band(values[calls == call])
    return band


def class_risks(logits: np.ndarray, calls: np.ndarray, reliability: np.ndarray, temperature: float) -> np.ndarray:
    """The calibrated probability of every class, (rows, classes). That of the called class is its reliability."""
    called = calls[:, None] == np.arange(max(logits.shape[1], 2))
    others = softmax(np.where(called, -np.inf, logits.astype(np.float64) / temperature), 1)
    return np.where(called, reliability[:, None], others * (1 - reliability[:, None]))
