"""How well the model tells the classes apart on test rows, at the thresholds that scoring uses."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from fusionlens.errors import InputError
from fusionlens.head import FusionHead, Sample
from fusionlens.missing.patterns import by_pattern
from fusionlens.reliability.held_out import HeldOut
from fusionlens.stats.estimates import measure, rate
from fusionlens.stats.metrics import class_log_odds, predictions_at
from fusionlens.stats.roc import roc_band
from fusionlens.stats.threads import one_blas_thread


@dataclass(frozen=True)
class Performance:
    metrics: dict[str, tuple[float, float, float]]  # value, low and high
    confusion: np.ndarray  # true classes by called classes
    roc: dict[int, pd.DataFrame]  # by class, against all the others
    threshold: float  # for a row with every input
    rows: int
    patients: int
    rarest_patients: int
    held_out: tuple[int, int]  # rows and patients


@one_blas_thread
def measure_performance(head: FusionHead, validation: Sample, test: Sample, *, seed: int = 0) -> Performance:
    held, rows = head.rows_of(validation), head.rows_of(test)
    for name, part in (("validation", held), ("test", rows)):
        if len(np.unique(part.labels)) < head.classes:
            raise InputError(f"The {name} rows do not hold all {head.classes} classes, so the model cannot be judged.")
    logits, y, patients = head.logits(rows.z), rows.labels, rows.patients
    held_out, calls = HeldOut(head, held, seed=seed), np.empty(len(rows), np.int64)

    # Each pattern of absence has its own threshold, as in scoring.
    for pattern, members in by_pattern(rows.missing & ~held_out.usual):
        calls[members] = predictions_at(logits[members], held_out.fit(pattern).cut)
    found = measure(logits, y, patients, calls)
    if head.classes == 2:
        found |= {"ppv": rate(y == 1, patients, calls == 1), "npv": rate(y == 0, patients, calls == 0)}
    found["majority"] = rate(y == np.bincount(y).argmax(), patients)
    scores = {1: logits[:, 0]} if head.classes == 2 else dict(enumerate(class_log_odds(logits).T))
    return Performance(
        metrics={name: estimate.triple for name, estimate in found.items()},
        confusion=np.bincount(y * head.classes + calls, minlength=head.classes**2).reshape(head.classes, -1),
        roc={k: roc_band(score, (y == k).astype(int), patients, seed=seed) for k, score in scores.items()},
        threshold=float(expit(held_out.fit(head.layout.mask(())).cut)),
        rows=len(rows),
        patients=rows.patient_count,
        rarest_patients=min(rows.patients_by_class(head.classes)),
        held_out=(len(held), held.patient_count),
    )
