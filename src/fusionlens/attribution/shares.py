"""Each input's share of importance over a set of rows, by any method."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from fusionlens.attribution.contributions import integrated_gradients, shapley
from fusionlens.attribution.game import By, Game, by_input, games, owners
from fusionlens.attribution.gradients import LocalFit, block_spread, gradients
from fusionlens.attribution.permutation import any_is_needed, metric_falls, reliance
from fusionlens.attribution.results import Importance
from fusionlens.errors import InputError
from fusionlens.head import CheckedSample, FusionHead
from fusionlens.stats.resampling import interval, patient_weights

DEFAULT = "reliance"
PUBLISHED = ("gradient", "permutation", "lime", "shap")
METHODS = (DEFAULT, *PUBLISHED, "average", "ig")

_FEW_PATIENTS = 10
_FEW_CASES = 5  # patients of a class


def check_method(name: str | None) -> str:
    if name and name not in METHODS:
        raise InputError(f"Unknown importance method {name!r}. Choose one of: {', '.join(METHODS)}.")
    return name or DEFAULT


def importance(
    head: FusionHead,
    z: Any,
    y: Any = None,
    *,
    method: str | None = None,
    by: By | None = None,
    metric: str = "auroc",
    repeats: int | None = None,
    draws: int | None = None,
    tolerance: float = 0.05,
    patients: Any = None,
    missing: Any = None,
    seed: int = 0,
) -> Importance:
    """Which inputs does the model rely on? Shares that add up to 1, with intervals from resampling patients.

    Args:
        z, y: held-out fusion features (rows, columns) and their classes. Only methods that shuffle need `y`.
        method: by default "reliance", the root of the fall in the metric when an input is shuffled. Or one of the
            published "gradient", "permutation", "lime", "shap" and their "average", or "ig".
        by: whether whole inputs are scored, or columns that are then summed. By default "input" for "reliance",
            and for the others "column", as published.
        metric: what the methods that shuffle measure.
        repeats: the number of shuffles; by default from 5 for many rows to 50 for few.
        draws: LIME's draws around each row; by default 500, or four for each column if that is more.
        tolerance: the relative error of sampled Shapley values.
        patients: each row's patient, if patients have several rows.
        missing: the inputs that the rows lack.
    """
    rows = head.rows(z, y, patients=patients, missing=missing)
    return ShareEstimator(head, rows, metric, repeats, draws, tolerance, seed).importance(method, by)


@dataclass
class ShareEstimator:
    """Scores rows by several methods on the same resamples, and computes each method once."""

    head: FusionHead
    rows: CheckedSample
    metric: str = "auroc"
    repeats: int | None = None
    draws: int | None = None
    tolerance: float = 0.05
    seed: int = 0
    _shares: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)
    _falls: dict[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.repeats is not None and self.repeats < 1:
            raise InputError(f"`repeats` must be at least 1, not {self.repeats}.")
        if self.draws is not None and self.draws < (least := 2 * self.head.layout.width + 2):
            raise InputError(f"LIME needs at least {least} draws for this many columns, not {self.draws}.")
        self.weights = patient_weights(self.rows.patients, seed=self.seed)
        self.moments = self.head.moments
        if not self.moments.covariance.any():  # a lone baseline gives no scale to nudge rows by
            self.moments = replace(self.moments, covariance=np.eye(self.head.layout.width))

    def importance(self, method: str | None = None, by: By | None = None) -> Importance:
        method = check_method(method)
        by = by or ("input" if method == DEFAULT else "column")
        owners(self.head.layout, by)
        note = self._doubt(by) if method == DEFAULT else ""
        share, low, high = interval(self.shares(method, by))
        if not share.any():
            note = "No input has any effect on the model."
        if self.rows.patient_count < _FEW_PATIENTS:  # resamples of so few understate the uncertainty
            note, low, high = "There are too few patients to tell.", np.zeros_like(low), np.ones_like(high)
        table = {"share": share, "low": np.minimum(low, share), "high": np.maximum(high, share)}
        return Importance(pd.DataFrame(table, pd.Index(self.head.layout.names, name="input")), method, by, note)

    def shares(self, method: str, by: By) -> np.ndarray:
        """(1 + resamples, inputs)"""
        if (method, by) not in self._shares:
            scores = self._scores(method, by)
            total = scores.sum(1, keepdims=True)
            self._shares[method, by] = np.divide(scores, total, out=np.zeros_like(scores), where=total > 0)
        return self._shares[method, by]

    def falls(self, by: By) -> np.ndarray:
        """The fall in the metric when each player is shuffled: (1 + resamples, players)."""
        if by not in self._falls:
            repeats = self.repeats or int(np.clip(20_000 // len(self.rows), 5, 50))
            self._falls[by] = metric_falls(
                self.head, self.rows, self.weights, by=by, metric=self.metric, repeats=repeats, seed=self.seed
            )
        return self._falls[by]

    def row_scores(self, method: str, by: By) -> np.ndarray:
        """The size of each input's effect on each row: (rows, inputs)."""
        head, z = self.head, self.rows.z
        if method == "shap":
            values = shapley(head, z, by=by, tolerance=self.tolerance, seed=self.seed).values
        elif method == "ig":
            values = integrated_gradients(head, z, by=by).values
        elif method == "gradient":
            return self._slope_scores(lambda game: gradients(game, self.moments), by)
        else:
            draws = self.draws or max(500, 4 * head.layout.width)
            fit = LocalFit(self.moments, draws, self.seed, head.layout if by == "input" else None)
            return self._slope_scores(fit.slopes, by)
        return self._summed(np.abs(values.to_numpy()), by)

    def _scores(self, method: str, by: By) -> np.ndarray:
        if method == "average":
            return np.mean([self.shares(name, by) for name in PUBLISHED], axis=0)
        if method == DEFAULT:
            return self.shares("shap", "input") if self._doubt(by) else self._summed(reliance(self.falls(by)), by)
        if method == "permutation":
            return self._summed(np.abs(self.falls(by)), by)
        scores = self.row_scores(method, by)
        scores = (scores / (scores.max() or 1)).astype(
            np.float32
        )  # a saturated head's scores are too small for 32 bits
        return (self.weights @ scores).astype(np.float64)

    def _slope_scores(self, slopes_of: Callable[[Game], Tensor], by: By) -> np.ndarray:
        layout = self.head.layout
        blocks = (slopes_of(game).cpu().numpy() for game in games(self.head, self.rows.z))
        if by == "input":
            return np.concatenate([block_spread(slopes, self.moments, layout) for slopes in blocks])
        return np.concatenate([by_input(np.abs(slopes), layout) for slopes in blocks])

    def _summed(self, scores: np.ndarray, by: By) -> np.ndarray:
        return scores if by == "input" else by_input(scores, self.head.layout)

    def _doubt(self, by: By) -> str:
        """Why the labels cannot say what the model relies on, if they cannot."""
        instead = "The shares show what moves the model's output, rightly or not."
        falls = self.falls(by)
        if sum(count >= _FEW_CASES for count in self.rows.patients_by_class(self.head.classes)) < 2:
            return f"There are too few cases to tell which inputs help. {instead}"
        return "" if any_is_needed(falls) else f"Shuffling any one input does no measurable harm. {instead}"
