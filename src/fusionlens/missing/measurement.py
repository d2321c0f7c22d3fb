"""A model's performance on labelled rows with each pattern of inputs taken away."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import expit

from fusionlens.head import CheckedSample, FusionHead
from fusionlens.progress import progress
from fusionlens.stats.estimates import Estimate, area_under_roc, difference, measure, measure_calls
from fusionlens.stats.metrics import predictions_at
from fusionlens.stats.threads import one_blas_thread
from fusionlens.stats.thresholds import balanced_cut_and_calls

_LOGITS_AT_ONCE = 1 << 19


@one_blas_thread
def measure_patterns(
    head: FusionHead, rows: CheckedSample, patterns: np.ndarray, cuts: np.ndarray | None = None
) -> pd.DataFrame:
    """A row a pattern: every metric with its interval, and the fall in AUROC (`loss`) from having all inputs.

    Test rows pass the `cuts` that held-out rows chose.
    """
    full = area_under_roc(head.logits_without(rows.z, np.zeros_like(patterns[:1]))[0], rows.labels, rows.patients)
    step = max(1, _LOGITS_AT_ONCE // len(rows))
    parts = [slice(start, start + step) for start in range(0, len(patterns), step)]
    measured = Parallel(prefer="threads")(
        delayed(_measure)(head, rows, full, patterns[part], None if cuts is None else cuts[part])
        for part in progress(parts, "Measuring missing inputs")
    )
    return pd.DataFrame([line for part in measured for line in part])


def _measure(
    head: FusionHead, rows: CheckedSample, full: Estimate, patterns: np.ndarray, cuts: np.ndarray | None
) -> list[dict[str, Any]]:
    lines = []
    for i, logits in enumerate(head.logits_without(rows.z, patterns)):
        cut, calls = (
            _choose_cut(head, logits, rows.labels) if cuts is None else (cuts[i], predictions_at(logits, cuts[i]))
        )
        metrics = measure(logits, rows.labels, rows.patients, calls)
        if not np.array_equal(calls, flattered := predictions_at(logits, cut)):
            # Leave-one-out calls are unbiased but noisy, so the intervals also span those of the cut as chosen.
            for name, other in measure_calls(flattered, rows.labels, rows.patients, binary=True).items():
                ours = metrics[name]
                metrics[name] = replace(ours, low=min(ours.low, other.low), high=max(ours.high, other.high))
        line: dict[str, Any] = {"missing": head.layout.named(patterns[i])}
        for name, estimate in {**metrics, "loss": difference(full, metrics["auroc"])}.items():
            line |= estimate.columns(name)
        lines.append(line | {"one_class": flattered.min() == flattered.max(), "threshold": expit(cut), "cut": cut})
    return lines


def _choose_cut(head: FusionHead, logits: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """The log-odds from which a row is positive, and calls for these held-out rows that the choice does not flatter."""
    if isinstance(head.threshold, str) and head.classes == 2:
        return balanced_cut_and_calls(logits[:, 0], y)
    cut = head.cut_for(logits, y)
    return cut, predictions_at(logits, cut)
