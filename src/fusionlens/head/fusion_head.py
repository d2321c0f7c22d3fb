"""`FusionHead`: everything that the questions know about a model."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np
import torch

from fusionlens.head.layout import Layout
from fusionlens.head.moments import Moments
from fusionlens.head.rows import Rows, as_array, as_features, as_labels, as_missing, as_patients, require_finite
from fusionlens.stats.metrics import balanced_threshold


class FusionHead:
    """The part of a classifier behind its fusion layer.

    Args:
        module: maps fusion features (rows, columns) to the model's output.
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
        output: Literal["logits", "probabilities"] = "logits",
        threshold: float | Literal["balanced"] = 0.5,
        absent: Any = None,
    ) -> None:
        self.module, self.output, self.threshold = module, output, threshold
        self.layout = Layout(tuple(inputs), tuple(inputs.values()), tuple(categorical))
        self.train: np.ndarray | None = None
        if isinstance(train, Moments):
            self.moments = train
        else:
            self.train = as_features(train, self.layout)
            require_finite(self.train, self.layout)
            self.moments = Moments.of(self.train, self.layout, None if absent is None else as_array(absent))
        self.classes = max(2, self.logits(self.moments.absent[None]).shape[-1])

    def rows(self, z: Any, y: Any = None, *, patients: Any = None, missing: Any = None) -> Rows:
        """Check a caller's rows, and give the inputs that they lack the model's value for absence."""
        features = as_features(z, self.layout)
        lacking = as_missing(missing, len(features), self.layout)
        if lacking.any():
            features = np.where(lacking[:, self.layout.owner], self.moments.absent.astype(features.dtype), features)
        require_finite(features, self.layout)
        labels = None if y is None else as_labels(y, len(features), self.classes)
        return Rows(features, labels, as_patients(patients, len(features)), lacking)

    def logits(self, z: np.ndarray) -> np.ndarray:
        """Log-odds (rows, 1) for two classes, logits (rows, classes) for more."""
        with torch.no_grad():
            out = self.module(torch.tensor(z, dtype=torch.float32)).reshape(len(z), -1)
        return (out[:, 1:] - out[:, :1] if out.shape[1] == 2 else out).numpy()

    def logits_without(self, z: np.ndarray, patterns: np.ndarray) -> np.ndarray:
        """`logits` with each pattern (patterns, inputs; True is absent) taken away: (patterns, rows, 1 or classes)."""
        return np.stack([self.logits(np.where(p[self.layout.owner], self.moments.absent, z)) for p in patterns])

    def threshold_for(self, logits: np.ndarray, y: np.ndarray) -> float:
        """The fixed threshold, or the balanced one for these held-out logits."""
        return balanced_threshold(logits, y) if isinstance(self.threshold, str) else self.threshold
