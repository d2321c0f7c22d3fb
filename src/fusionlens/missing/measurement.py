"""A model's performance on labelled rows with each pattern of inputs taken away."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import expit

from fusionlens.head import CheckedSample, Folds, InputPredictor
from fusionlens.head.predictor import require_inputs
from fusionlens.missing.validation_rows import pooled_predictions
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

    return _in_parts(measure_part, len(patterns), len(rows))


@one_blas_thread
def measure_folds(folds: Folds, patterns: np.ndarray, own_cuts: np.ndarray) -> pd.DataFrame:
    """The table of `measure_patterns` for the pooled rows, at thresholds that each fold's validation rows choose.

    Args:
        patterns: the first lacks nothing. Its rows are predicted as in scoring, so its line is the model's performance.
        own_cuts: each pattern's threshold as log-odds for `folds.own`. They are the table's `cut`.
    """
    rows = folds.rows
    layout = folds.predictor.layout
    full_logits = folds.logits()
    full_auroc = folds.auroc(full_logits)

    def measure_part(part: slice) -> list[dict[str, Any]]:
        logits = folds.logits(lambda model, z: model.logits_without(z, patterns[part]))
        predictions = _fold_predictions(folds, patterns[part], logits, own_cuts[part])
        if part.start == 0:
            logits[0] = full_logits
            predictions[0] = pooled_predictions(folds, full_logits)
        lines = []
        for pattern, cut, outputs, predicted in zip(patterns[part], own_cuts[part], logits, predictions, strict=True):
            rates = measure_predictions(predicted, rows.labels, rows.patients, binary=outputs.shape[-1] == 1)
            metrics = {"auroc": folds.auroc(outputs), **rates}
            one_class = all(np.ptp(predicted[fold]) == 0 for fold in folds.slices)
            lines.append({"missing": layout.named(pattern), **_cells(metrics, full_auroc, one_class, cut)})
        return lines

    return _in_parts(measure_part, len(patterns), len(rows))


def _fold_predictions(folds: Folds, patterns: np.ndarray, logits: np.ndarray, own_cuts: np.ndarray) -> np.ndarray:
    """The predictions (patterns, rows) for the pooled rows' `logits` (patterns, rows, outputs)."""
    predictions = np.empty(logits.shape[:2], np.int64)
    for fold, rows in zip(folds.members, folds.slices, strict=True):
        predictor = require_inputs(fold.predictor, "Measuring missing inputs")
        cuts = own_cuts.tolist()
        if fold is not folds.own:
            if folds.refitted:
                validation_logits = predictor.logits_without(fold.validation.z, patterns)
            else:
                validation_logits = np.delete(logits, rows, axis=1)
            cuts = [predictor.cut_for(outputs, fold.validation.labels) for outputs in validation_logits]
        for position, cut in enumerate(cuts):
            predictions[position, rows] = predictions_at(logits[position, rows], cut)
    return predictions


def _in_parts(measure_part: Callable[[slice], list[dict[str, Any]]], patterns: int, rows: int) -> pd.DataFrame:
    step = max(1, _LOGITS_AT_ONCE // rows)
    parts = [slice(start, start + step) for start in range(0, patterns, step)]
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
    return _cells(metrics, full_auroc, predictions.min() == predictions.max(), cut)


def _cells(metrics: dict[str, Estimate], full_auroc: Estimate, one_class: bool, cut: float) -> dict[str, Any]:
    line: dict[str, Any] = {}
    for name, estimate in metrics.items():
        line |= estimate.columns(name)
    line |= difference(full_auroc, metrics["auroc"]).columns("loss")
    return line | {"one_class": one_class, "threshold": expit(cut), "cut": cut}


def _choose_cut(predictor: InputPredictor, logits: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """The threshold as log-odds, and predictions for these validation rows that its choice does not flatter."""
    if predictor.threshold == "balanced" and predictor.classes == 2:
        return balanced_cut_and_predictions(logits[:, 0], y)
    cut = predictor.cut_for(logits, y)
    return cut, predictions_at(logits, cut)
