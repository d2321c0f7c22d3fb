"""Tuned logistic regression and boosting from scikit-learn: what a fusion model has to beat."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from fusionlens.models.default.folds import patient_folds
from fusionlens.stats.metrics import log_losses

_INVERSE_PENALTIES = np.logspace(-4, 2, 13)
_ENOUGH_VALIDATION_ROWS = 2000  # to choose a penalty without further folds
_DEPTHS = (2, 4, 8)
_TREES_A_ROUND = 60
_MOST_TREES = 600


@dataclass(frozen=True)
class Features:
    """One split's rows."""

    values: np.ndarray  # (rows, columns)
    labels: np.ndarray
    patients: np.ndarray

    def take(self, rows: np.ndarray) -> "Features":
        return Features(self.values[rows], self.labels[rows], self.patients[rows])

    def followed_by(self, other: "Features") -> "Features":
        return Features(
            np.concatenate([self.values, other.values]),
            np.concatenate([self.labels, other.labels]),
            np.concatenate([self.patients, other.patients]),
        )


def logistic_logits(scalings: Iterable[tuple[Features, Features, np.ndarray]], seed: int) -> np.ndarray:
    """The test logits of L2 logistic regression, with the scaling and the penalty of least held-out log-loss.

    The validation rows are one of four folds, and thirds of the training patients are the others.

    Args:
        scalings: the same training, validation and test rows, with their columns scaled in each of several ways.
    """
    candidates = [_regressed(train, validation, test, seed) for train, validation, test in scalings]
    return min(candidates, key=lambda candidate: candidate[1])[0]


def _regressed(train: Features, validation: Features, test: np.ndarray, seed: int) -> tuple[np.ndarray, float]:
    """The logits for `test` at the best penalty, and the held-out loss there."""
    trials = _trials(train, validation, seed)
    regressions = [LogisticRegression(warm_start=True, max_iter=200) for _ in trials]
    losses, logits = [], []
    for inverse_penalty in _INVERSE_PENALTIES:
        loss = 0.0
        for regression, (fitted, judged) in zip(regressions, trials, strict=True):
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # at far too weak a penalty
                regression.set_params(C=inverse_penalty).fit(fitted.values, fitted.labels)
            loss += log_losses(_as_logits(regression.decision_function(judged.values)), judged.labels).sum()
        losses.append(loss)
        logits.append(_as_logits(regressions[0].decision_function(test)))
        if len(losses) - np.argmin(losses) > 2:
            break
    return logits[np.argmin(losses)], min(losses)


def boosting_logits(train: Features, validation: Features, test: np.ndarray, seed: int) -> np.ndarray:
    """The logits for `test` of boosted trees on `train`, with the depth and the number of least validation log-loss."""
    candidates = [_boosted(train, validation, depth, seed) for depth in _DEPTHS]
    trees, losses = min(candidates, key=lambda candidate: min(candidate[1]))
    return _as_logits(next(islice(trees.staged_decision_function(test), int(np.argmin(losses)), None)))


def _trials(train: Features, validation: Features, seed: int) -> list[tuple[Features, Features]]:
    """Pairs of rows to fit and rows to judge by. The first pair is `train` and `validation`."""
    trials = [(train, validation)]
    if len(validation.labels) >= _ENOUGH_VALIDATION_ROWS:
        return trials
    folds = patient_folds(train.labels, train.patients, 3, seed)
    for fold in np.unique(folds):
        fitted = train.take(folds != fold).followed_by(validation)
        if set(fitted.labels) == set(train.labels):
            trials.append((fitted, train.take(folds == fold)))
    return trials


def _boosted(
    train: Features, validation: Features, depth: int, seed: int
) -> tuple[HistGradientBoostingClassifier, list[float]]:
    """Trees, grown until half a round of them brings no gain, and the validation loss after each."""
    trees = HistGradientBoostingClassifier(
        learning_rate=0.16 / depth**0.5,
        max_depth=depth,
        max_features=0.3,
        max_bins=63,
        l2_regularization=5.0,
        min_samples_leaf=int(np.clip(len(train.labels) // 40, 3, 20)),
        early_stopping=False,
        warm_start=True,
        random_state=seed % 2**32,
    )
    for count in range(_TREES_A_ROUND, _MOST_TREES + 1, _TREES_A_ROUND):
        trees.set_params(max_iter=count).fit(train.values, train.labels)
        stages = trees.staged_decision_function(validation.values)
        losses = [log_losses(_as_logits(stage), validation.labels).mean() for stage in stages]
        if count - np.argmin(losses) > _TREES_A_ROUND / 2:
            break
    return trees, losses


def _as_logits(decisions: np.ndarray) -> np.ndarray:
    return decisions.reshape(len(decisions), -1).astype(np.float64)
