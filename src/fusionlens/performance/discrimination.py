"""How well the model tells the classes apart on test rows, at the thresholds that scoring uses."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from fusionlens.errors import InputError
from fusionlens.head import Predictor, Sample
from fusionlens.missing.patterns import by_pattern
from fusionlens.missing.validation_rows import ValidationRows
from fusionlens.stats.estimates import measure, rate
from fusionlens.stats.metrics import class_log_odds, confusion_counts, predictions_at
from fusionlens.stats.roc import roc_band
from fusionlens.stats.threads import one_blas_thread


@dataclass(frozen=True)
class Performance:
    """An audit's answer on performance, as `.results.performance`. It holds aggregates only.

    Attributes:
        metrics: by name, the value on the test rows, and the low and high ends of its 95% interval.
        confusion: counts of test rows, true classes by predicted classes.
        roc: by class, its curve against all the others. With two classes, only that of class 1.
        threshold: the probability from which a row with every input is predicted positive.
        rows, patients: of the test set.
        rarest_patients: the test patients in the rarest class.
        held_out: the validation set's rows and patients.
    """

    metrics: dict[str, tuple[float, float, float]]
    confusion: np.ndarray
    roc: dict[int, pd.DataFrame]
    threshold: float
    rows: int
    patients: int
    rarest_patients: int
    held_out: tuple[int, int]


@one_blas_thread
def measure_performance(head: Predictor, validation: Sample, test: Sample, *, seed: int = 0) -> Performance:
    """Measure a model on test rows. As in scoring, each pattern of absence has a threshold of its own.

    Args:
        head: the model.
        validation: the labelled rows that choose the thresholds.
        test: other patients' labelled rows.
        seed: of the ROC curve's band.

    Returns:
        The metrics with their intervals, the confusion matrix and the ROC curves.

    Raises:
        InputError: if the rows do not suit the model, or either set lacks a class.

    Example:
        >>> from fusionlens.head import PredictionColumn
        >>> rows = Sample([0.1, 0.6, 0.4, 0.9], y=[0, 0, 1, 1])
        >>> measure_performance(PredictionColumn(), rows, rows).metrics["auroc"][0]
        0.75
    """
    classes = head.classes
    validation_rows = head.rows_of(validation)
    test_rows = head.rows_of(test)
    for name, rows in (("validation", validation_rows), ("test", test_rows)):
        if len(np.unique(rows.labels)) < classes:
            raise InputError(f"The {name} rows do not hold all {classes} classes, so the model cannot be judged.")
    y = test_rows.labels
    patients = test_rows.patients
    logits = head.logits(test_rows.z)

    thresholds = ValidationRows(head, validation_rows)
    predictions = np.empty(len(test_rows), np.int64)
    for pattern, positions in by_pattern(test_rows.missing & ~thresholds.usual):
        predictions[positions] = predictions_at(logits[positions], thresholds.cut(pattern))

    metrics = measure(logits, y, patients, predictions)
    if classes == 2:
        metrics["ppv"] = rate(y == 1, patients, predictions == 1)
        metrics["npv"] = rate(y == 0, patients, predictions == 0)
    metrics["majority"] = rate(y == np.bincount(y).argmax(), patients)
    scores = {1: logits[:, 0]} if classes == 2 else dict(enumerate(class_log_odds(logits).T))
    return Performance(
        metrics={name: estimate.triple for name, estimate in metrics.items()},
        confusion=confusion_counts(y, predictions, classes),
        roc={k: roc_band(score, (y == k).astype(int), patients, seed=seed) for k, score in scores.items()},
        threshold=float(expit(thresholds.cut(head.layout.mask(())))),
        rows=len(test_rows),
        patients=test_rows.patient_count,
        rarest_patients=min(test_rows.patients_by_class(classes)),
        held_out=(len(validation_rows), validation_rows.patient_count),
    )
