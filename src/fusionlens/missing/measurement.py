"""A model's performance on labelled rows with each pattern of inputs taken away."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import expit

from fusionlens.head import CheckedSample, InputPredictor
from fusionlens.progress import progress
from fusionlens.stats.estimates import Estimate, area_under_roc, difference, measure, measure_predictions
from fusionlens.stats.metrics import predictions_at
from fusionlens.stats.threads import one_blas_thread
from fusionlens.stats.thresholds import balanced_cut_and_predictions

_LOGITS_AT_ONCE = 1 << 19


@one_blas_thread
def measure_patterns(
    predictor: InputPredictor, rows: CheckedSample, patterns: np.ndarray, cuts: np.ndarray | None = None
) -> pd.DataFrame:
    """A row a pattern: every metric with its interval, and the fall in AUROC (`loss`) from having all inputs.

    Args:
        cuts: for test rows, each pattern's threshold as log-odds, which validation rows chose.
    """
    full_logits = predictor.logits_without(rows.z, np.zeros_like(patterns[:1]))[0]
    full_auroc = area_under_roc(full_logits, rows.labels, rows.patients)

    def measure_part(part: slice) -> list[dict[str, Any]]:
        lines = []
        for position, logits in enumerate(predictor.logits_without(rows.z, patterns[part]), part.start):
            cut = None if cuts is None else cuts[position]
            line = _measure(predictor, rows, logits, cut, full_auroc)
            lines.append({"missing": predictor.layout.named(patterns[position]), **line})
        return lines

    step = max(1, _LOGITS_AT_ONCE // len(rows))
    parts = [slice(start, start + step) for start in range(0, len(patterns), step)]
    measured = Parallel(prefer="threads")(
        delayed(measure_part)(part) for part in progress(parts, "Measuring missing inputs")
    )
    return pd.DataFrame([line for lines in measured for line in lines])


def _measure(
    predictor: InputPredictor, rows: CheckedSample, logits: np.ndarray, cut: float | None, full_auroc: Estimate
) -> dict[str, Any]:
    """One pattern's cells. Without a `cut`, these rows choose it."""
    if cut is None:
        cut, fair_predictions = _choose_cut(predictor, logits, rows.labels)
    else:
        fair_predictions = predictions_at(logits, cut)
    metrics = measure(logits, rows.labels, rows.patients, fair_predictions)
    predictions = predictions_at(logits, cut)
    if not np.array_equal(fair_predictions, predictions):
        # Leave-one-out predictions are unbiased but noisy, so the intervals also span those at the cut as chosen.
        for name, at_cut in measure_predictions(predictions, rows.labels, rows.patients, binary=True).items():
            fair = metrics[name]
            metrics[name] = replace(fair, low=min(fair.low, at_cut.low), high=max(fair.high, at_cut.high))
    metrics["loss"] = difference(full_auroc, metrics["auroc"])
    line: dict[str, Any] = {}
    for name, estimate in metrics.items():
        line |= estimate.columns(name)
    return line | {"one_class": predictions.min() == predictions.max(), "threshold": expit(cut), "cut": cut}


def _choose_cut(predictor: InputPredictor, logits: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """The threshold as log-odds, and predictions for these validation rows that its choice does not flatter."""
    if predictor.threshold == "balanced" and predictor.classes == 2:
        return balanced_cut_and_predictions(logits[:, 0], y)
    cut = predictor.cut_for(logits, y)
    return cut, predictions_at(logits, cut)
