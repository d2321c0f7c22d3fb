"""The pooled rows of an audit, in the form that the questions on fairness take."""

import numpy as np
from scipy.special import expit

from fusionlens.fairness import Outcomes
from fusionlens.head import Folds
from fusionlens.missing.validation_rows import pooled_predictions


def pooled_outcomes(folds: Folds) -> Outcomes:
    """Each pooled row's output and prediction, from a model and a threshold that were not fitted on it."""
    logits = folds.logits()
    return Outcomes(
        y=folds.rows.labels,
        predictions=pooled_predictions(folds, logits),
        scores=folds.comparable(logits),
        patients=folds.rows.patients,
        risks=expit(logits[:, 0].astype(np.float64)) if logits.shape[1] == 1 else None,
        widening=folds.widening,
    )
