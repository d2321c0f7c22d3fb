"""How well the model tells the classes apart on test rows, at the thresholds that scoring uses."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit

from fusionlens.errors import InputError
from fusionlens.head import Folds
from fusionlens.missing.validation_rows import ValidationRows, pooled_predictions
from fusionlens.performance.assurance import Assurance, assure
from fusionlens.performance.threshold_table import flag_measures, threshold_table
from fusionlens.stats.estimates import measure_predictions, rate
from fusionlens.stats.metrics import class_log_odds, confusion_counts
from fusionlens.stats.operating_point import OperatingPoint
from fusionlens.stats.population import Population
from fusionlens.stats.roc import roc_band
from fusionlens.stats.threads import one_blas_thread


@dataclass(frozen=True)
class Performance:
    """An audit's answer on performance, as `.results.performance`. It holds aggregates only.

    Attributes:
        metrics: by name, the value on the test rows of all folds, and the low and high ends of its 95% interval.
        confusion: counts of test rows, true classes by predicted classes.
        roc: by class, its curve against all the others. With two classes, only that of class 1.
        threshold: the probability from which the model that is kept predicts a row with every input positive.
        rows, patients: all that were judged.
        rarest_patients: the test patients in the rarest class.
        held_out: the rows and patients of the kept model's validation set.
        folds: how many were pooled; 0 for a single split.
        account: which patients were judged, and why.
        own: with folds, the performance of the model that is kept, on its own test rows.
        refitted: whether each fold had a model of its own, trained on these very labels.
        thresholds: with two classes, a row for each round threshold on the model's own output, with every measure.
        operating_point: how the threshold was chosen; None with more classes, or in an audit that did not store it.
        assurance: where the target is a rate, how sure the threshold that is kept is to meet it.
        prevalence: if it was stated. The measures that end in `_at_prevalence` are for it.
    """

    metrics: dict[str, tuple[float, float, float]]
    confusion: np.ndarray
    roc: dict[int, pd.DataFrame]
    threshold: float
    rows: int
    patients: int
    rarest_patients: int
    held_out: tuple[int, int]
    folds: int = 0
    account: str = ""
    own: "Performance | None" = None
    refitted: bool = False
    thresholds: pd.DataFrame | None = None
    operating_point: OperatingPoint | None = None
    assurance: Assurance | None = None
    prevalence: float | None = None

    @property
    def of_kept_model(self) -> "Performance":
        """What retraining's gates judge: this very model, on patients who had no part in it or its threshold."""
        return self.own or self


@one_blas_thread
def measure_performance(folds: Folds, *, prevalence: float | None = None, seed: int = 0) -> Performance:
    """Measure a model on test rows. As in scoring, each pattern of absence has a threshold of its own.

    Args:
        folds: the models, with the validation rows that choose their thresholds and the test rows that judge them.
        prevalence: where the model will be used, if that is not the rows' own.
        seed: of the ROC curve's band.

    Returns:
        The metrics with their intervals, the confusion matrix, the ROC curves and a table of thresholds.

    Raises:
        InputError: if the validation or test rows lack a class, or a prevalence is stated for over two classes.

    Example:
        >>> from fusionlens.head import PredictionColumn, Sample
        >>> rows = Sample([0.1, 0.6, 0.4, 0.9], y=[0, 0, 1, 1])
        >>> measure_performance(Folds.single(PredictionColumn(), rows, rows)).metrics["auroc"][0]
        0.75
    """
    classes = folds.predictor.classes
    if prevalence is not None and classes > 2:
        raise InputError(f"`prevalence` is that of the positive class, so it needs two classes. There are {classes}.")
    named_rows = [*(("validation", fold.validation) for fold in folds.members), ("test", folds.rows)]
    for name, rows in named_rows:
        if len(np.unique(rows.labels)) < classes:
            raise InputError(f"The {name} rows do not hold all {classes} classes, so the model cannot be judged.")
    performance = _measure(folds, prevalence, seed)
    if folds.count and min(folds.own.test.patients_by_class(classes)):
        return replace(performance, own=_measure(Folds((folds.own,), folds.own), prevalence, seed))
    return performance


def _measure(folds: Folds, prevalence: float | None, seed: int) -> Performance:
    head = folds.predictor
    point = head.operating_point
    classes = head.classes
    test_rows = folds.rows
    validation_rows = folds.final_validation or folds.own.validation
    y = test_rows.labels
    patients = test_rows.patients
    outputs = folds.logits()
    predictions = pooled_predictions(folds, outputs)
    logits = folds.comparable(outputs)

    metrics = {"auroc": folds.auroc(outputs), **measure_predictions(predictions, y, patients, binary=classes == 2)}
    metrics["majority"] = rate(y == np.bincount(y).argmax(), patients)
    scores = {1: logits[:, 0]} if classes == 2 else dict(enumerate(class_log_odds(logits).T))
    kept = ValidationRows(head, validation_rows)
    performance = Performance(
        metrics={name: estimate.triple for name, estimate in metrics.items()},
        confusion=confusion_counts(y, predictions, classes),
        roc={k: roc_band(score, (y == k).astype(int), patients, seed=seed) for k, score in scores.items()},
        threshold=float(expit(kept.cut(head.layout.mask(())))) if point.is_fitted else point.target,
        rows=len(test_rows),
        patients=test_rows.patient_count,
        rarest_patients=min(test_rows.patients_by_class(classes)),
        held_out=(len(validation_rows), validation_rows.patient_count),
        folds=folds.count,
        account=folds.account,
        refitted=folds.refitted,
    )
    if classes > 2:
        return performance
    population = Population(y, patients, prevalence)
    return replace(
        performance,
        metrics=performance.metrics | flag_measures(predictions == 1, population),
        thresholds=threshold_table(outputs[:, 0], population),
        operating_point=point,
        assurance=assure(kept),
        prevalence=prevalence,
    )
