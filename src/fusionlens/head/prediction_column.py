"""`PredictionColumn`: a model of which only the predictions are known."""

from typing import Any

import numpy as np
import torch
from scipy.special import logit

from fusionlens.errors import InputError
from fusionlens.head.layout import Layout
from fusionlens.head.network import Output, check_classes, check_output, logits_from
from fusionlens.head.predictor import DEFAULT_THRESHOLD, Predictor, Threshold, chosen_threshold
from fusionlens.head.rows import CheckedSample, as_array, as_missing
from fusionlens.stats.operating_point import OperatingSetting

_MOST_LOG_ODDS = 69  # short of those that stand for exactly 0 and 1


class PredictionColumn(Predictor):
    """The plainest predictor: each row `z` is the model's own prediction, such as a vendor's risk.

    With two classes, rows are a column for the positive class or a column a class. With more, a column a class.

    Args:
        classes: the number of classes.
        output: what the predictions are.
        threshold: the probability from which a row is predicted positive, or "balanced" to choose it on the
            validation rows.
        operating_point: in place of `threshold`, a target such as `{"sensitivity": 0.9}`.

    Raises:
        InputError: if an argument is none of the above.

    Example:
        >>> vendor = PredictionColumn()
        >>> vendor.logits(vendor.rows([0.5, 0.9]).z).round(2).tolist()
        [[0.0], [2.2]]
    """

    def __init__(
        self,
        *,
        classes: int = 2,
        output: Output = "probabilities",
        threshold: Threshold = DEFAULT_THRESHOLD,
        operating_point: OperatingSetting | None = None,
    ) -> None:
        check_classes(classes)
        check_output(output)
        self.classes = classes
        self.output = output
        self.threshold = chosen_threshold(threshold, operating_point, classes)
        self.layout = Layout((), ())

    def __repr__(self) -> str:
        return f"PredictionColumn(classes={self.classes}, output={self.output!r}, threshold={self.threshold!r})"

    def rows(self, z: Any, y: Any = None, *, patients: Any = None, missing: Any = None) -> CheckedSample:
        """Check a caller's predictions, labels and patients. There are no inputs that `missing` could name."""
        predictions = self._as_predictions(z)
        absent = as_missing(missing, len(predictions), self.layout)
        return CheckedSample.of(predictions, y, patients, absent, self.classes)

    def logits(self, z: np.ndarray) -> np.ndarray:
        """Checked predictions as log-odds (rows, 1) for two classes, and as logits (rows, classes) for more."""
        logits = logits_from(torch.tensor(np.ascontiguousarray(z)), self.output).numpy()
        if self.classes > 2 or self.output == "logits":
            return logits
        # Worked out as a threshold's log-odds are, so that a risk which equals the threshold is flagged.
        exact = logit(z[:, -1:])
        return np.where(np.isfinite(exact), exact.clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS), logits)

    def _as_predictions(self, z: Any) -> np.ndarray:
        try:
            predictions = as_array(z).astype(np.float64)
        except (TypeError, ValueError):
            # NumPy's own message would quote a patient's value.
            raise InputError("The predictions must be numbers, but hold text or empty cells.") from None
        if predictions.ndim == 1:
            predictions = predictions[:, None]
        if predictions.ndim != 2 or not predictions.size or max(predictions.shape[1], 2) != self.classes:
            expected = "(rows,) or (rows, 2)" if self.classes == 2 else f"(rows, {self.classes})"
            raise InputError(f"The predictions have shape {predictions.shape}: expected {expected}. Check `classes`.")
        if not np.isfinite(predictions).all():
            raise InputError("The predictions hold NaN or infinite values. Leave out the rows that have none.")
        return predictions
