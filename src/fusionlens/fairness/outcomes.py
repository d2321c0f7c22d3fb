"""`Outcomes`: what a model said of each row, beside what came true. Also the three ways in which a check ends."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from fusionlens import privacy
from fusionlens.errors import InputError

FOUND = "found"
RULED_OUT = "ruled out"
TOO_FEW = "too few to tell"


@dataclass(frozen=True)
class Outcomes:
    """Patient data: the rows that are judged.

    Attributes:
        y, predictions: each row's true and predicted class, from 0.
        scores: what ranks the rows for AUROC: (rows, 1) for two classes, and logits (rows, classes) for more.
        patients: each row's patient, as codes from 0.
        risks: for two classes, the model's own probability of the positive one, if it is known.
        widening: the factor on the error of an AUROC, where the rows are pooled from refits.
    """

    y: np.ndarray
    predictions: np.ndarray
    scores: np.ndarray
    patients: np.ndarray
    risks: np.ndarray | None = None
    widening: float = 1.0

    @classmethod
    def of(cls, y: Any, risks: Any, predictions: Any, patients: Any = None) -> "Outcomes":
        """From plain arrays. `risks` is (rows,) for two classes, and (rows, classes) for more.

        Raises:
            InputError: if the arrays differ in length.
        """
        risks = np.asarray(risks, np.float64)
        codes = np.arange(len(risks)) if patients is None else pd.factorize(np.asarray(patients))[0]
        if not len(y) == len(risks) == len(predictions) == len(codes):
            raise InputError("The labels, risks, predictions and patients must have one length.")
        y, predictions = np.asarray(y, np.int64), np.asarray(predictions, np.int64)
        if risks.ndim == 2 and risks.shape[1] > 2:
            return cls(y, predictions, np.log(np.maximum(risks, 1e-300)), codes)
        risks = risks.reshape(len(y), -1)[:, -1]
        return cls(y, predictions, logit(risks).clip(-1000, 1000)[:, None], codes, risks)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def classes(self) -> int:
        return max(self.scores.shape[1], 2)

    @property
    def patient_count(self) -> int:
        return int(self.patients.max()) + 1

    @property
    def rarest_patients(self) -> int:
        """The number of patients who have a row of the rarest class that occurs."""
        return min(privacy.group_size(self.y == label, self.patients) for label in np.unique(self.y))

    def take(self, rows: np.ndarray) -> "Outcomes":
        """The rows in this mask, or at these positions."""
        risks = None if self.risks is None else self.risks[rows]
        patients = pd.factorize(self.patients[rows])[0]
        return Outcomes(self.y[rows], self.predictions[rows], self.scores[rows], patients, risks, self.widening)


def overall_verdict(verdicts: Iterable[str]) -> str:
    """A fault that any check found is found. It is ruled out only if there were checks, and all ruled it out.

    >>> overall_verdict([RULED_OUT, TOO_FEW]), overall_verdict([TOO_FEW, FOUND]), overall_verdict([])
    ('too few to tell', 'found', 'too few to tell')
    """
    seen = set(verdicts)
    if FOUND in seen:
        return FOUND
    return RULED_OUT if seen == {RULED_OUT} else TOO_FEW
