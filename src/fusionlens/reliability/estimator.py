"""`Reliability`: the chance that the model is right about one patient."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from fusionlens.errors import InputError
from fusionlens.head import CheckedSample, FeaturePredictor, Predictor, Sample
from fusionlens.head.predictor import require_features
from fusionlens.head.rows import row_index
from fusionlens.missing.linear_rule import GivenShares, linear_rule, published_method, shares_by_method
from fusionlens.missing.patterns import by_pattern, distinct, named, observed, subsets
from fusionlens.missing.validation_rows import ValidationRows
from fusionlens.progress import progress
from fusionlens.reliability.blending import fit_blend
from fusionlens.reliability.curve_fitting import BIN_COUNTS
from fusionlens.reliability.evaluation import ReliabilityEvaluation, evaluate, too_little
from fusionlens.reliability.novelty import column_weights, whitener_for
from fusionlens.reliability.pattern_fitting import PatternFitter
from fusionlens.reliability.scores import DEFAULT, ModelOutputs, ScoreCurves, ScoreFitter, check_score
from fusionlens.reliability.state import Curves, PatternCurves, class_risks, curve_position, of_prediction
from fusionlens.stats.metrics import predictions_at
from fusionlens.stats.resampling import RESAMPLES
from fusionlens.stats.threads import one_blas_thread

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LINEAR = "equation 6.11"  # the `basis` of a reliability that comes from the linear rule
_STORE_ALL_UP_TO = 6  # inputs; past that, single inputs and the commonest patterns get a stored curve
_STORE_OBSERVED = 40
_UNKNOWN_BAND = np.array([[np.nan], [0], [1]])

Absence = Literal["refit", "blend", "linear"]


class Reliability:
    """Curves from a property of a row, its score, to the model's accuracy among validation rows like it.

    Args:
        head: the model. Without fusion features, the score is the probability and no row is out of range.
        score: probability, mahalanobis, cosine, umap, class_distance or combined.
        absence: "refit" fits a curve for each pattern of absence. "blend" does so for the likely ones, and derives
            all others from one regression, as a stored model does. "linear" is the published rule (Azmat's equation
            6.11), which lowers the complete curve by the share of importance that is missing.
        shares: each input's importance, for that rule. The published average by default.
        resamples: of the patients, for the bands.
        bin_counts: of the binnings that each resample is fitted to.
        seed: of the resamples.

    Attributes:
        notes: after `fit`, what a reader must know, such as that there were too few rows.

    Raises:
        InputError: if an option is unknown, or the score needs fusion features that the model lacks.

    Example:
        >>> import fusionlens as fl
        >>> rng = np.random.default_rng(0)
        >>> z = rng.normal(size=(400, 2))
        >>> y = 3 * z[:, 0] + rng.logistic(size=400) > 0
        >>> head = fl.FusionHead(lambda rows: 3 * rows[:, 0], {"lactate": 1, "age": 1}, train=z)
        >>> reliability = fl.Reliability(head).fit(z, y)
        >>> reliability.predict([[1.5, 0.0], [-0.2, 0.0]])[["prediction", "reliability"]].round(1)
           prediction  reliability
        0           1          1.0
        1           0          0.7
    """

    def __init__(
        self,
        head: Predictor,
        score: str | None = DEFAULT,
        *,
        absence: Absence = "refit",
        shares: GivenShares = None,
        resamples: int = RESAMPLES,
        bin_counts: Iterable[int] = BIN_COUNTS,
        seed: int = 0,
    ) -> None:
        self.head = head
        self.score = check_score(score, head)
        self.absence = absence
        self.shares = shares
        self.resamples = resamples
        self.bin_counts = tuple(bin_counts)
        self.seed = seed
        if absence not in ("refit", "blend", "linear"):
            raise InputError(f"Unknown `absence` {absence!r}. Choose refit, blend or linear.")
        if resamples < 2 or min(self.bin_counts, default=0) < 1:
            raise InputError("Curves need at least 2 resamples, and bin counts of at least 1.")
        self.notes: tuple[str, ...] = ()
        self._curves: Curves | None = None
        self._fitter: ScoreFitter | None = None  # None without validation rows
        self._complete_score: ScoreCurves | None = None  # of any score but the default, with nothing missing

    @one_blas_thread
    def fit(self, z: Any, y: Any, *, patients: Any = None, missing: Any = None, seed: int | None = None) -> Self:
        """Fit on validation rows, which are kept for the patterns of absence that come later.

        It warns if the rows are too few to tell much.

        Args:
            z, y: rows that the model was not trained on, and their classes.
            patients: each row's patient, if patients have several rows.
            missing: the inputs that the rows lack.
            seed: replaces the one given before.

        Returns:
            This object.

        Raises:
            InputError: if the rows do not suit the model.

        Example:
            >>> import fusionlens as fl
            >>> rng = np.random.default_rng(0)
            >>> z = rng.normal(size=(400, 2))
            >>> y = 3 * z[:, 0] + rng.logistic(size=400) > 0
            >>> head = fl.FusionHead(lambda rows: 3 * rows[:, 0], {"lactate": 1, "age": 1}, train=z)
            >>> fl.Reliability(head).fit(z, y, patients=np.arange(400) // 2)
            Reliability(score='probability', fitted=True)
        """
        if seed is not None:
            self.seed = seed
        rows = self.head.rows(z, y, patients=patients, missing=missing)
        validation = ValidationRows(self.head, replace(rows, z=rows.z.copy()))
        weights = column_weights(rows, self.head.layout) if isinstance(self.head, FeaturePredictor) else ()
        self._fitter = self._fitter_for(validation, weights)
        complete = self._fitter.patterns.fit(self.head.layout.mask(()))
        class_counts = np.bincount(rows.labels, minlength=self.head.classes)
        self._curves = Curves(
            inputs=self.head.layout.names,
            score=self.score,
            class_shares=tuple((class_counts / len(rows)).tolist()),
            importance=self._importance(rows) if self.absence == "linear" else (),
            patterns=(complete,),
            seed=self.seed,
            usual_gaps=self.head.layout.named(validation.usual),
            telling_gaps=self.head.layout.named(validation.telling),
            weights=weights,
        )
        self._complete_score = self._fit_score(complete)
        if self.absence == "blend":
            self._curves = self.to_curves()
        self.notes = (*too_little(rows, self.head.classes, "validation"), *self._fitter.notes(self.score))
        for note in self.notes:
            warnings.warn(note, stacklevel=2)
        return self

    @one_blas_thread
    def to_curves(self, patterns: Iterable[Iterable[str]] = ()) -> Curves:
        """The fitted state to store, which holds no rows.

        Args:
            patterns: patterns of absence to store besides the likely ones, each as names of inputs.

        Returns:
            Curves and gains for every pattern of up to six inputs. Past that, for each single input, for the
            commonest patterns that at least 11 patients have, and for `patterns`; and a blend for all others.

        Raises:
            InputError: before `fit`, or if an input is unknown.

        Example:
            >>> import fusionlens as fl
            >>> rng = np.random.default_rng(0)
            >>> z = rng.normal(size=(400, 2))
            >>> y = 3 * z[:, 0] + rng.logistic(size=400) > 0
            >>> head = fl.FusionHead(lambda rows: 3 * rows[:, 0], {"lactate": 1, "age": 1}, train=z)
            >>> curves = fl.Reliability(head).fit(z, y).to_curves()
            >>> [pattern.missing for pattern in curves.patterns]
            [(), ('lactate',), ('age',), ('lactate', 'age')]
        """
        if self._fitter is None:
            return self._fitted
        validation = self._fitter.validation
        inputs = len(self.head.layout.names)
        likely = subsets(inputs, range(inputs + 1) if inputs <= _STORE_ALL_UP_TO else [0, 1, inputs])
        common = observed(validation.missing, validation.rows.patients, _STORE_OBSERVED)
        requested = named(self.head.layout, patterns)
        to_store = distinct(self._unusual(np.concatenate([likely, common, requested])))
        curves_for = self._curve_finder(may_blend=False)
        stored = [
            replace(curves_for(pattern), gains=self._fitter.patterns.gains(pattern, curves_for))
            for pattern in progress(to_store, "Fitting curves")
        ]
        importance = self._fitted.importance or self._importance(validation.rows)
        blend = None
        if len(stored) < 2 ** int(np.count_nonzero(~validation.usual)):
            blend = fit_blend(validation, stored[0], importance, self.seed)
        return replace(self._fitted, importance=importance, patterns=tuple(stored), blend=blend)

    @classmethod
    def restore(
        cls,
        head: Predictor,
        curves: Curves,
        reference: Sample | None = None,
        *,
        absence: Absence = "refit",
    ) -> Self:
        """The `Reliability` that gave `curves`.

        Args:
            head: the same model.
            curves: from `to_curves`.
            reference: the validation rows that they were fitted on. Without them the score is the probability, and a
                pattern with no stored curve gets a blended one.
            absence: "blend" gives it that with the rows too, and "linear" gives every pattern the linear rule.

        Returns:
            A fitted `Reliability`.

        Raises:
            InputError: if the curves belong to a model with other inputs or classes.

        Example:
            >>> import fusionlens as fl
            >>> rng = np.random.default_rng(0)
            >>> z = rng.normal(size=(400, 2))
            >>> y = 3 * z[:, 0] + rng.logistic(size=400) > 0
            >>> head = fl.FusionHead(lambda rows: 3 * rows[:, 0], {"lactate": 1, "age": 1}, train=z)
            >>> fl.Reliability.restore(head, fl.Reliability(head).fit(z, y).to_curves())
            Reliability(score='probability', fitted=True)
        """
        if curves.inputs != head.layout.names or len(curves.class_shares) != head.classes:
            raise InputError(f"These curves belong to another model, with the inputs {', '.join(curves.inputs)}.")
        restored = cls(head, DEFAULT if reference is None else curves.score, absence=absence, seed=curves.seed)
        restored._curves = curves
        if reference is not None:
            usual, telling = head.layout.mask(curves.usual_gaps), head.layout.mask(curves.telling_gaps)
            validation = ValidationRows(head, head.rows_of(reference), usual, telling)
            restored._fitter = restored._fitter_for(validation, curves.weights)
            restored._complete_score = restored._fit_score(curves.patterns[0])
        return restored

    @one_blas_thread
    def predict(self, z: Any, *, missing: Any = None, patients: Any = None, seed: int = 0) -> pd.DataFrame:
        """Each row's prediction, and how far it can be trusted. It depends on no other row, and on nothing random.

        Args:
            z: the rows.
            missing: the inputs that they lack.
            patients: only checked.
            seed: changes nothing.

        Returns:
            A row for each row of `z`: `reliability` with `low` and `high`; the `prediction`; its calibrated `risk`
            with `risk_low` and `risk_high`, the `threshold` on the model's probability, and the calibrated risk there,
            `risk_threshold` (with more classes, `risk_0`, `risk_1`, ...); `out_of_range`, where reliability and risk
            are NaN and their bands run from 0 to 1; and
            `basis`, which is the score's name or, for the linear rule, "equation 6.11".

        Raises:
            InputError: before `fit`, or if the rows do not suit the model.

        Example:
            >>> import fusionlens as fl
            >>> rng = np.random.default_rng(0)
            >>> z = rng.normal(size=(400, 2))
            >>> y = 3 * z[:, 0] + rng.logistic(size=400) > 0
            >>> head = fl.FusionHead(lambda rows: 3 * rows[:, 0], {"lactate": 1, "age": 1}, train=z)
            >>> fl.Reliability(head).fit(z, y).predict([[1.5, 0.0], [1.5, 99.0]])["out_of_range"].tolist()
            [False, True]
        """
        rows = self.head.rows(z, patients=patients, missing=missing)
        curves_for = self._curve_finder()
        logits = self.head.logits(rows.z)
        groups = by_pattern(self._unusual(rows.missing))
        parts = [
            self._predict(pattern, rows.z[positions], logits[positions], curves_for(pattern))
            for pattern, positions in progress(groups, "Reliability")
        ]
        order = np.argsort(np.concatenate([positions for _, positions in groups]))
        columns = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
        return pd.DataFrame(columns, row_index(z, len(rows)))

    def strangest_inputs(self, z: Any, *, missing: Any = None) -> list[str]:
        """For each row, the input that does most to set it apart from the training rows.

        Args:
            z: the rows, such as those that are out of range.
            missing: the inputs that they lack.

        Returns:
            An input's name for each row.

        Raises:
            InputError: before `fit`, if the rows do not suit the model, or if it has no fusion features.

        Example:
            >>> import fusionlens as fl
            >>> z = np.random.default_rng(0).normal(size=(400, 2))
            >>> head = fl.FusionHead(lambda rows: rows[:, 0], {"lactate": 1, "age": 1}, train=z)
            >>> fl.Reliability(head).fit(z, z[:, 0] > 0).strangest_inputs([[1.5, 99.0]])
            ['age']
        """
        head = require_features(self.head, "Finding a strange input")
        rows = head.rows(z, missing=missing)
        strangest = np.zeros(len(rows), int)
        for pattern, positions in by_pattern(self._unusual(rows.missing)):
            whitener = whitener_for(head, pattern, self._fitted.weights)
            is_owner = head.layout.owner[whitener.columns, None] == np.arange(len(pattern))
            shares = whitener.shares_of_distance(rows.z[positions]) @ is_owner
            strangest[positions] = np.where(rows.missing[positions], -np.inf, shares).argmax(1)
        return [head.layout.names[position] for position in strangest]

    @one_blas_thread
    def gains(self, z: Any, *, missing: Any) -> pd.DataFrame:
        """What obtaining each absent input is expected to gain.

        The gain is the fall in calibrated log-loss among validation rows that had about this row's prediction without
        the same inputs. It is NaN where fewer than 11 such patients had the input.

        Args:
            z: the rows.
            missing: the inputs that they lack.

        Returns:
            `row`, `input`, `gain`, `low` and `high`. Each row's most useful input comes first.

        Raises:
            InputError: before `fit`, or if the rows do not suit the model.

        Example:
            >>> import fusionlens as fl
            >>> rng = np.random.default_rng(0)
            >>> z = rng.normal(size=(400, 2))
            >>> y = 3 * z[:, 0] + rng.logistic(size=400) > 0
            >>> head = fl.FusionHead(lambda rows: 3 * rows[:, 0], {"lactate": 1, "age": 1}, train=z)
            >>> fl.Reliability(head).fit(z, y).gains(z[:1], missing=["age", "lactate"])["input"].tolist()
            ['lactate', 'age']
        """
        rows = self.head.rows(z, missing=missing)
        curves_for = self._curve_finder()
        log_odds = curve_position(self.head.logits(rows.z))
        stored = {curves.missing: curves.gains for curves in self._fitted.patterns}
        row_numbers = [np.empty(0, int)]
        inputs = []
        bands = [np.empty((3, 0))]
        for pattern, positions in progress(by_pattern(self._unusual(rows.missing)), "Gains from absent inputs"):
            gains = stored.get(self.head.layout.named(pattern), {})
            if not gains and self._fitter is not None and not self._blends:
                gains = self._fitter.patterns.gains(pattern, curves_for)
            for absent in np.flatnonzero(rows.missing[positions].any(0)):
                name = self.head.layout.names[absent]
                lacking = positions[rows.missing[positions, absent]]
                # Without rows or a stored curve, the nearest thing known is the gain when only this input is absent.
                gain = gains.get(name) or stored.get((name,), stored[()]).get(name)
                bands.append(gain.band(log_odds[lacking]) if gain else np.full((3, len(lacking)), np.nan))
                row_numbers.append(lacking)
                inputs += [name] * len(lacking)
        value, low, high = np.concatenate(bands, axis=1)
        row = np.concatenate(row_numbers)
        table = pd.DataFrame({"row": row, "input": inputs, "gain": value, "low": low, "high": high})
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
        """Judge the predictions and the curves on test rows.

        Args:
            z, y: other patients' rows and classes.
            patients: each row's patient, if patients have several rows.
            missing: the inputs that the rows lack.
            groups: a column for each kind of subgroup to judge as well.
            seed: of the resamples.

        Returns:
            Calibration and performance: overall, with the least reliable rows deferred, and by subgroup.

        Raises:
            InputError: before `fit`, or if the rows do not suit the model or `groups`.

        Example:
            >>> import fusionlens as fl
            >>> rng = np.random.default_rng(0)
            >>> z = rng.normal(size=(400, 2))
            >>> y = 3 * z[:, 0] + rng.logistic(size=400) > 0
            >>> head = fl.FusionHead(lambda rows: 3 * rows[:, 0], {"lactate": 1, "age": 1}, train=z)
            >>> evaluation = fl.Reliability(head).fit(z[:200], y[:200]).evaluate(z[200:], y[200:])
            >>> evaluation.rows, evaluation.calibration.error < 0.1
            (200, True)
        """
        rows = self.head.rows(z, y, patients=patients, missing=missing)
        predicted = self.predict(rows.z, missing=rows.missing)
        return evaluate(rows, self.head.logits(rows.z), predicted, groups, seed)

    def plot(self) -> Figure:
        """Draw the curve with nothing missing, and its band.

        Returns:
            A Matplotlib figure.

        Raises:
            InputError: before `fit`.

        Example:
            >>> import fusionlens as fl
            >>> z = np.random.default_rng(0).normal(size=(100, 2))
            >>> y = z[:, 0] > 0
            >>> head = fl.FusionHead(lambda rows: rows[:, 0], {"lactate": 1, "age": 1}, train=z)
            >>> fl.Reliability(head).fit(z, y).plot().axes[0].get_xlabel()
            "Model's log-odds"
        """
        from fusionlens.reliability.plots import plot_curves
        from fusionlens.reliability.tracing import trace

        complete = self._fitted.patterns[0]
        lines = trace(self.score, (self._complete_score or complete).curves, complete.cut)
        return plot_curves(lines, None, tuple(f"class {k}" for k in range(self.head.classes)))

    def __repr__(self) -> str:
        return " ".join([f"Reliability(score={self.score!r}, fitted={self._curves is not None})", *self.notes])

    @property
    def _fitted(self) -> Curves:
        if self._curves is None:
            raise InputError("Call `fit` with validation rows first.")
        return self._curves

    def _unusual(self, missing: np.ndarray) -> np.ndarray:
        return missing & ~self.head.layout.mask(self._fitted.usual_gaps)

    def _fitter_for(self, validation: ValidationRows, weights: tuple[float, ...]) -> ScoreFitter:
        patterns = PatternFitter(
            validation, resamples=self.resamples, bin_counts=self.bin_counts, weights=weights, seed=self.seed
        )
        return ScoreFitter(patterns, self.seed)

    def _importance(self, rows: CheckedSample) -> tuple[float, ...]:
        if not self.head.layout.names:
            return ()
        shares = shares_by_method(self.head, rows, self.shares, self.seed)
        return tuple(shares[published_method(shares)].tolist())

    @property
    def _blends(self) -> bool:
        """Whether a pattern with no stored curve gets a blended one."""
        return self._fitted.blend is not None and (self._fitter is None or self.absence == "blend")

    def _curve_finder(self, *, may_blend: bool = True) -> Callable[[np.ndarray], PatternCurves]:
        """Finds a pattern's curves, or else those with nothing missing. What it fits is forgotten with it."""
        stored = {curves.missing: curves for curves in self._fitted.patterns}
        blend = self._fitted.blend if may_blend and self._blends else None
        layout = self.head.layout
        telling = layout.mask(self._fitted.telling_gaps)

        @cache
        def find(absent: tuple[str, ...]) -> PatternCurves:
            if blend is not None and absent not in stored:
                pattern, complete = layout.mask(absent), stored[()]
                deciding = stored.get(layout.named(pattern & ~telling))
                cut = deciding.cut if deciding else blend.cut(complete, pattern & ~telling)
                return replace(complete, missing=absent, cut=cut, curves=blend.curves(complete, pattern), gains={})
            if absent in stored or self._fitter is None:
                return stored.get(absent, stored[()])
            return self._fitter.patterns.fit(self.head.layout.mask(absent))

        return lambda pattern: find(self.head.layout.named(pattern))

    def _fit_score(self, curves: PatternCurves) -> ScoreCurves | None:
        """The curves of any score but the default, for the pattern and the threshold of `curves`."""
        if self.score == DEFAULT or self._fitter is None:
            return None
        pattern = self.head.layout.mask(curves.missing)
        positions = self._fitter.validation.positions_for(pattern)
        z = self._fitter.validation.masked(pattern, positions)
        logits = self.head.logits(z)
        return self._fitter.fit(self.score, ModelOutputs(z, logits, predictions_at(logits, curves.cut)), positions)

    def _out_of_range(self, pattern: np.ndarray, z: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
        if not isinstance(self.head, FeaturePredictor):
            return np.zeros(len(z), bool)
        distances = whitener_for(self.head, pattern, self._fitted.weights).distances(z)
        return (distances[:, 0] > limits[0]) | (distances[:, 1] > limits[1])

    def _predict(self, pattern: np.ndarray, z: np.ndarray, logits: np.ndarray, curves: PatternCurves) -> dict[str, Any]:
        """The columns of `predict`, for rows that share a pattern."""
        out_of_range = self._out_of_range(pattern, z, curves.limits)
        by_rule = pattern.any() and (self.absence == "linear" or not curves.missing)
        if by_rule:
            curves = self._fitted.patterns[0]
        predictions = predictions_at(logits, curves.cut)
        score = self._fit_score(curves) if curves.missing else self._complete_score
        # Risks always come from the probability's curve, and reliability from the score's.
        probability_band = curves.reliability(logits, predictions)
        band = score.band(ModelOutputs(z, logits, predictions)) if score else probability_band
        if by_rule:
            share = float(pattern @ np.array(self._fitted.importance))
            chance = np.array(self._fitted.class_shares)[predictions]
            probability_band = _by_linear_rule(probability_band, share, chance)
            band = _by_linear_rule(band, share, chance)
        probability_band = np.where(out_of_range, _UNKNOWN_BAND, probability_band)
        band = np.where(out_of_range, _UNKNOWN_BAND, band)

        columns = {"reliability": band[0], "low": band[1], "high": band[2], "prediction": predictions}
        if self.head.classes == 2:
            risk, low, high = of_prediction(probability_band, predictions)
            threshold = np.full(len(z), expit(curves.cut))
            columns |= {"risk": risk, "risk_low": low, "risk_high": high, "threshold": threshold}
            columns["risk_threshold"] = np.full(len(z), curves.curves[0].band(np.array([curves.cut]))[0, 0])
        else:
            risks = class_risks(logits, predictions, probability_band[0], curves.temperature)
            columns |= {f"risk_{k}": risk for k, risk in enumerate(risks.T)}
        return columns | {"out_of_range": out_of_range, "basis": np.full(len(z), LINEAR if by_rule else self.score)}


def _by_linear_rule(band: np.ndarray, share: float, chance: np.ndarray) -> np.ndarray:
    """Lower a band (3, rows) by the `share` missing, towards the `chance` of being right when nothing is known.

    No rows vouch for the rule, so its band allows the share to be anything from nothing to twice as much.
    """
    reliability = linear_rule(np.array(share), band[0], chance)
    ends = [linear_rule(np.array(extreme), band[1:], chance) for extreme in (0, min(2 * share, 1))]
    return np.array([reliability, np.min(ends, (0, 1)), np.max(ends, (0, 1))])
