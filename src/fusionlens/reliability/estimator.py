"""`Reliability`: the chance that the model is right about one patient."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from fusionlens.errors import InputError
from fusionlens.head import CheckedSample, FusionHead, Sample
from fusionlens.missing.judging import linear_rule, published_method
from fusionlens.missing.loss import shares_by_method
from fusionlens.missing.patterns import by_pattern, distinct, named, observed, subsets
from fusionlens.progress import progress
from fusionlens.reliability.curve import BIN_COUNTS
from fusionlens.reliability.curves import Curves, PatternCurves, class_risks, of_call, position
from fusionlens.reliability.evaluation import ReliabilityEvaluation, evaluate, too_little
from fusionlens.reliability.held_out import HeldOut, ModelOutputs
from fusionlens.reliability.novelty import Whitener
from fusionlens.reliability.scores import DEFAULT, ScoreCurves, ScoreFitter, check_score
from fusionlens.stats.metrics import predictions_at
from fusionlens.stats.resampling import RESAMPLES
from fusionlens.stats.threads import one_blas_thread

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LINEAR = "equation 6.11"
_STORE_ALL_UP_TO = 6  # inputs; past that, single inputs and the commonest patterns get a stored curve
_STORE_OBSERVED = 40


class Reliability:
    """Curves from a property of a row to the accuracy of the model among held-out rows like it.

    >>> curve = Reliability(head).fit(z_validation, y_validation)  # doctest: +SKIP
    >>> curve.predict(z_new, missing=["xray"])  # doctest: +SKIP

    Args:
        score: the property: probability, mahalanobis, cosine, umap, class_distance or combined.
        absence: "refit" fits a curve for each pattern of absence; "linear" is Azmat's equation 6.11.
        shares: each input's importance, for equation 6.11. The published average by default.
        resamples, bin_counts: of the bootstrap, and of the binnings that each resample is fitted to.
    """

    def __init__(
        self,
        head: FusionHead,
        score: str | None = DEFAULT,
        *,
        absence: Literal["refit", "linear"] = "refit",
        shares: pd.DataFrame | Mapping[str, float] | None = None,
        resamples: int = RESAMPLES,
        bin_counts: Iterable[int] = BIN_COUNTS,
        seed: int = 0,
    ) -> None:
        self.head, self.score, self.absence, self.shares = head, check_score(score), absence, shares
        self.resamples, self.bin_counts, self.seed = resamples, tuple(bin_counts), seed
        if absence not in ("refit", "linear"):
            raise InputError(f"Unknown `absence` {absence!r}. Choose refit or linear.")
        if resamples < 2 or min(self.bin_counts, default=0) < 1:
            raise InputError("Curves need at least 2 resamples, and bin counts of at least 1.")
        self.notes: tuple[str, ...] = ()  # what the reader must know, such as that there were too few rows
        self._curves: Curves | None = None
        self._scores: ScoreFitter | None = None  # None without reference rows
        self._complete: ScoreCurves | None = None  # of any score but the default, with nothing missing

    @one_blas_thread
    def fit(self, z: Any, y: Any, *, patients: Any = None, missing: Any = None, seed: int | None = None) -> Self:
        """Fit on held-out rows, which are kept for the patterns of absence that come later."""
        self.seed = self.seed if seed is None else seed
        rows = self.head.rows(z, y, patients=patients, missing=missing)
        scores = self._keep(replace(rows, z=rows.z.copy()))
        self._curves = Curves(
            inputs=self.head.layout.names,
            score=self.score,
            class_shares=tuple((np.bincount(rows.labels, minlength=self.head.classes) / len(rows)).tolist()),
            importance=self._importance(rows) if self.absence == "linear" else (),
            patterns=(scores.held_out.fit(self.head.layout.mask(())),),
            seed=self.seed,
            usual_gaps=self.head.layout.named(scores.held_out.usual),
        )
        self._complete = self._fit_score(self._curves.patterns[0])
        self.notes = (*too_little(rows, self.head.classes, "held-out"), *scores.notes(self.score))
        for note in self.notes:
            warnings.warn(note, stacklevel=2)
        return self

    @one_blas_thread
    def to_curves(self, patterns: Iterable[Iterable[str]] = ()) -> Curves:
        """The state to store, without rows: curves and gains for the likely patterns of absence, and for `patterns`."""
        if self._scores is None:
            return self._fitted
        held_out, inputs, curves_for = self._scores.held_out, len(self.head.layout.names), self._curves_for()
        likely = subsets(inputs, range(inputs + 1) if inputs <= _STORE_ALL_UP_TO else [0, 1, inputs])
        wanted = (likely, observed(held_out.missing, _STORE_OBSERVED), named(self.head.layout, patterns))
        chosen = distinct(*map(self._unusual, wanted))
        stored = [
            replace(curves_for(p), gains=held_out.gains(p, curves_for)) for p in progress(chosen, "Fitting curves")
        ]
        importance = self._fitted.importance or self._importance(held_out.rows)
        return replace(self._fitted, importance=importance, patterns=tuple(stored))

    @classmethod
    def restore(
        cls,
        head: FusionHead,
        curves: Curves,
        reference: Sample | None = None,
        *,
        absence: Literal["refit", "linear"] = "refit",
    ) -> Self:
        """The `Reliability` that gave `curves`, with the held-out rows that it was fitted on if they are at hand.

        Without them the score is the probability, and a pattern with no stored curve gets equation 6.11.
        """
        if curves.inputs != head.layout.names or len(curves.class_shares) != head.classes:
            raise InputError(f"These curves belong to another model, with the inputs {', '.join(curves.inputs)}.")
        restored = cls(head, DEFAULT if reference is None else curves.score, absence=absence, seed=curves.seed)
        restored._curves = curves
        if reference is not None:
            restored._keep(head.rows_of(reference))
            restored._complete = restored._fit_score(curves.patterns[0])
        return restored

    @one_blas_thread
    def predict(self, z: Any, *, missing: Any = None, patients: Any = None, seed: int = 0) -> pd.DataFrame:
        """A row for each row of `z`, which depends on no other row and on nothing random.

        Columns: `reliability` with `low` and `high`; the `prediction`; its calibrated `risk` with `risk_low` and
        `risk_high` and the `threshold` on the model's probability (with more classes, `risk_0`, `risk_1`, ...);
        `out_of_range`, where reliability and risk are NaN and their bands run from 0 to 1; and `basis`, which is the
        score's name or "equation 6.11".
        """
        rows, curves_for = self.head.rows(z, patients=patients, missing=missing), self._curves_for()
        logits, groups = self.head.logits(rows.z), by_pattern(self._unusual(rows.missing))
        parts = [self._predict(p, rows.z[at], logits[at], curves_for(p)) for p, at in progress(groups, "Reliability")]
        order = np.argsort(np.concatenate([at for _, at in groups]))
        columns = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
        return pd.DataFrame(columns, index=z.index if isinstance(z, pd.DataFrame) else None)

    @one_blas_thread
    def gains(self, z: Any, *, missing: Any) -> pd.DataFrame:
        """What obtaining each absent input is expected to gain: `row`, `input`, `gain`, `low` and `high`.

        The gain is the fall in calibrated log-loss among held-out rows that had about this row's prediction without
        the same inputs. Each row's most useful input comes first. It is NaN where no held-out row had the input.
        """
        rows, curves_for = self.head.rows(z, missing=missing), self._curves_for()
        positions, stored = position(self.head.logits(rows.z)), {p.missing: p.gains for p in self._fitted.patterns}
        at_rows, inputs, bands = [np.empty(0, int)], [], [np.empty((3, 0))]
        for pattern, at in progress(by_pattern(self._unusual(rows.missing)), "Gains from absent inputs"):
            gains = stored.get(self.head.layout.named(pattern), {})
            if not gains and self._scores is not None:
                gains = self._scores.held_out.gains(pattern, curves_for)
            for column in np.flatnonzero(rows.missing[at].any(0)):
                name, lacking = self.head.layout.names[column], at[rows.missing[at, column]]
                # Without rows or a stored curve, the nearest thing known is the gain when only this input is absent.
                gain = gains.get(name) or stored.get((name,), stored[()]).get(name)
                bands.append(gain.band(positions[lacking]) if gain else np.full((3, len(lacking)), np.nan))
                at_rows.append(lacking)
                inputs += [name] * len(lacking)
        value, low, high = np.concatenate(bands, axis=1)
        table = pd.DataFrame({"row": np.concatenate(at_rows), "input": inputs, "gain": value, "low": low, "high": high})
        return table.sort_values(["row", "gain"], ascending=[True, False], ignore_index=True)

    @one_blas_thread
    def evaluate(
        self,
        z: Any,
        y: Any,
        *,
        patients: Any = None,
        missing: Any = None,
        groups: pd.DataFrame | None = None,
        seed: int = 0,
    ) -> ReliabilityEvaluation:
        """Judge the calls and the curves on test rows, also within each column of `groups`."""
        rows = self.head.rows(z, y, patients=patients, missing=missing)
        return evaluate(rows, self.head.logits(rows.z), self.predict(rows.z, missing=rows.missing), groups, seed)

    def plot(self) -> Figure:
        """The curve with nothing missing, and its band."""
        from fusionlens.reliability.plots import plot_curves
        from fusionlens.reliability.tracing import trace

        complete = self._fitted.patterns[0]
        lines = trace(self.score, self._complete.curves if self._complete else complete.curves, complete.cut)
        return plot_curves(lines, None, tuple(f"class {k}" for k in range(self.head.classes)))

    def __repr__(self) -> str:
        return " ".join([f"Reliability(score={self.score!r}, fitted={self._curves is not None})", *self.notes])

    @property
    def _fitted(self) -> Curves:
        if self._curves is None:
            raise InputError("Call `fit` with held-out rows first.")
        return self._curves

    def _unusual(self, missing: np.ndarray) -> np.ndarray:
        return missing & ~self.head.layout.mask(self._fitted.usual_gaps)

    def _keep(self, rows: CheckedSample) -> ScoreFitter:
        held_out = HeldOut(self.head, rows, resamples=self.resamples, bin_counts=self.bin_counts, seed=self.seed)
        self._scores = ScoreFitter(held_out, self.seed)
        return self._scores

    def _importance(self, rows: CheckedSample) -> tuple[float, ...]:
        shares = shares_by_method(self.head, rows, self.shares, self.seed)
        return tuple(shares[published_method(shares)].tolist())

    def _curves_for(self) -> Callable[[np.ndarray], PatternCurves]:
        """Finds a pattern's curves, or else those with nothing missing. What it fits is forgotten with it."""
        stored = {curves.missing: curves for curves in self._fitted.patterns}

        @cache
        def find(absent: tuple[str, ...]) -> PatternCurves:
            if absent in stored or self._scores is None:
                return stored.get(absent, stored[()])
            return self._scores.held_out.fit(self.head.layout.mask(absent))

        return lambda pattern: find(self.head.layout.named(pattern))

    def _fit_score(self, curves: PatternCurves) -> ScoreCurves | None:
        if self.score == DEFAULT or self._scores is None:
            return None
        pattern, held_out = self.head.layout.mask(curves.missing), self._scores.held_out
        chosen = held_out.rows_for(pattern)
        logits = self.head.logits(z := held_out.masked(pattern, chosen))
        return self._scores.fit(self.score, ModelOutputs(z, logits, predictions_at(logits, curves.cut)), chosen)

    def _predict(self, pattern: np.ndarray, z: np.ndarray, logits: np.ndarray, curves: PatternCurves) -> dict[str, Any]:
        distances = Whitener(self.head.moments, ~pattern[self.head.layout.owner]).distances(z)
        out_of_range = (distances > curves.limits).any(1)
        by_rule = pattern.any() and (self.absence == "linear" or not curves.missing)
        curves = self._fitted.patterns[0] if by_rule else curves
        calls = predictions_at(logits, curves.cut)
        score = self._fit_score(curves) if curves.missing else self._complete
        calibrated = curves.reliability(logits, calls)
        bands = [calibrated, score.band(ModelOutputs(z, logits, calls)) if score else calibrated]
        if by_rule:
            share, chance = (
                float(pattern @ np.array(self._fitted.importance)),
                np.array(self._fitted.class_shares)[calls],
            )
            bands = [_by_linear_rule(band, share, chance) for band in bands]
        calibrated, band = (np.where(out_of_range, np.c_[[np.nan, 0, 1]], band) for band in bands)
        columns = {"reliability": band[0], "low": band[1], "high": band[2], "prediction": calls}
        if self.head.classes == 2:
            columns |= zip(("risk", "risk_low", "risk_high"), of_call(calibrated, calls), strict=True)
            columns["threshold"] = np.full(len(z), expit(curves.cut))
        else:
            risks = class_risks(logits, calls, calibrated[0], curves.temperature)
            columns |= {f"risk_{k}": risk for k, risk in enumerate(risks.T)}
        return columns | {"out_of_range": out_of_range, "basis": np.full(len(z), LINEAR if by_rule else self.score)}


def _by_linear_rule(band: np.ndarray, share: float, chance: np.ndarray) -> np.ndarray:
    """Equation 6.11, towards the `chance` that such a call is right when nothing is known.

    No rows vouch for the rule, so its band allows the share to be anything from nothing to twice as much.
    """
    ends = [linear_rule(np.array(part), band[1:], chance) for part in (0, min(2 * share, 1))]
    return np.array([linear_rule(np.array(share), band[0], chance), np.min(ends, (0, 1)), np.max(ends, (0, 1))])
