"""`FusionHead`: everything that the questions know about a model."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import replace
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import logit

from fusionlens.errors import InputError
from fusionlens.head.dense import dense_layers
from fusionlens.head.evaluation import DenseEvaluator, Evaluator
from fusionlens.head.layout import Layout
from fusionlens.head.moments import Moments
from fusionlens.head.network import HeadFunction, Output
from fusionlens.head.rows import (
    CheckedSample,
    Sample,
    as_array,
    as_features,
    as_labels,
    as_missing,
    as_patients,
    in_order,
    require_finite,
)
from fusionlens.stats.thresholds import balanced_cut

_PROBE_ROWS = 32


class FusionHead:
    """The part of a classifier behind its fusion layer.

    Args:
        module: maps fusion features (rows, columns) to the model's output. A PyTorch module, which is run on its
            own device and left unchanged, or any function, such as a scikit-learn `predict_proba`.
        inputs: each input's width, in column order.
        train: the training rows' fusion features, or their `Moments`.
        categorical: the inputs that are categories.
        output: what `module` returns.
        threshold: the probability from which a row is called positive, or "balanced" to choose it on held-out
            rows for each pattern of absence.
        absent: the fusion vector that the model receives for absent inputs, if not the mean or the mode.
    """

    def __init__(
        self,
        module: Callable[[Any], Any],
        inputs: Mapping[str, int],
        train: Any,
        *,
        categorical: Iterable[str] = (),
        output: Output = "logits",
        threshold: float | Literal["balanced"] = 0.5,
        absent: Any = None,
    ) -> None:
        if threshold != "balanced" and not (isinstance(threshold, Real) and 0 <= float(threshold) <= 1):
            raise InputError(f"`threshold` must be a probability or 'balanced', not {threshold!r}.")
        if not isinstance(inputs, Mapping):
            raise InputError("`inputs` must map each input's name to its width, such as {'xray': 10, 'age': 1}.")
        self.module, self.output, self.threshold = module, output, threshold
        categorical = (categorical,) if isinstance(categorical, str) else tuple(categorical)
        self.layout = Layout(tuple(inputs), tuple(inputs.values()), categorical)
        self.columns = list(train.columns) if isinstance(train, pd.DataFrame) else None
        self.train: np.ndarray | None = None
        if isinstance(train, Moments):
            as_features(train.mean[None], self.layout)
            self.moments = train
        else:
            self.train = as_features(train, self.layout)
            require_finite(self.train, self.layout)
            self.moments = Moments.of(self.train, self.layout)
        if absent is not None:
            absent = as_features(as_array(absent).reshape(1, -1), self.layout)
            require_finite(absent, self.layout)
            self.moments = replace(self.moments, absent=absent[0].astype(np.float64))
        self._probe = self.moments.examples(_PROBE_ROWS) if self.train is None else self.train[:_PROBE_ROWS]
        self.network = HeadFunction(module, output, self._probe, self.columns)
        self.classes = max(2, self.network.outputs)

    def __repr__(self) -> str:
        inputs = dict(zip(self.layout.names, self.layout.widths, strict=True))
        return f"FusionHead(inputs={inputs}, classes={self.classes}, threshold={self.threshold!r})"

    def with_moments(self, moments: Moments) -> "FusionHead":
        """A head with the same module and training rows that takes its aggregates from `moments`.

        Args:
            moments: the mean, covariance and absent values to use. They replace `absent=` too.

        Returns:
            A new head. This one is unchanged.

        Raises:
            InputError: if `moments` is of another width than the inputs.

        Example:
            >>> head = FusionHead(lambda z: z[:, 0], {"age": 1}, [[1.0], [3.0]])
            >>> head.with_moments(replace(head.moments, absent=np.zeros(1))).moments.absent
            array([0.])
        """
        as_features(moments.mean[None], self.layout)
        head = copy(self)
        head.moments = moments
        return head

    def evaluator(self) -> Evaluator:
        """The quickest evaluation that is right for the module as it is now. Take a new one for each question."""
        layers = dense_layers(self.network, self.network.tensor(self._probe))
        return Evaluator(self.network, self.layout.width) if layers is None else DenseEvaluator(self.network, layers)

    def rows(self, z: Any, y: Any = None, *, patients: Any = None, missing: Any = None) -> CheckedSample:
        """Check a caller's rows, and give the inputs that they lack the model's value for absence."""
        if isinstance(z, pd.DataFrame) and self.columns:
            z = in_order(z, self.columns)
        features = as_features(z, self.layout)
        lacking = as_missing(missing, len(features), self.layout)
        if lacking.any():
            features = np.where(lacking[:, self.layout.owner], self.moments.absent.astype(features.dtype), features)
        require_finite(features, self.layout)
        labels = None if y is None else as_labels(y, len(features), self.classes)
        return CheckedSample(features, labels, as_patients(patients, len(features)), lacking)

    def rows_of(self, sample: Sample) -> CheckedSample:
        return self.rows(sample.z, sample.y, patients=sample.patients, missing=sample.missing)

    def logits(self, z: np.ndarray) -> np.ndarray:
        """Log-odds (rows, 1) for two classes, logits (rows, classes) for more."""
        evaluate = self.evaluator()
        return evaluate.plain(evaluate.tensor(z)).cpu().numpy()

    def logits_without(self, z: np.ndarray, patterns: np.ndarray) -> np.ndarray:
        """`logits` with each pattern (patterns, inputs; True is absent) taken away: (patterns, rows, 1 or classes)."""
        evaluate = self.evaluator()
        rows, absent = evaluate.tensor(z), evaluate.tensor(self.moments.absent)
        keep = evaluate.tensor(patterns[:, self.layout.owner]) == 0
        logits = evaluate.masked(rows, absent, keep).transpose(0, 1).contiguous()
        # With nothing left, all rows tie. Rounding, which depends on a row's place in its tile, must not rank them.
        logits[~keep.any(1)] = logits[~keep.any(1), :1]
        return logits.cpu().numpy()

    def cut_for(self, logits: np.ndarray, y: np.ndarray) -> float:
        """The fixed threshold, or the balanced one for these held-out logits, as log-odds, which do not saturate."""
        if not isinstance(self.threshold, str):
            return float(logit(self.threshold))
        return balanced_cut(logits[:, 0], y) if self.classes == 2 else 0.0
