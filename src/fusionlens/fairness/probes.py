"""Linear probes: what features tell of a target, in patients whom the probe was not fitted on."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve

_FOLDS = 5
_MOST_COLUMNS = 512  # wider features are projected at random, which keeps what many columns share


@dataclass(frozen=True)
class FeatureBlock:
    """Patient data: one model's features of one input. Refits have a block each, as their features differ.

    Attributes:
        rows: the positions of the rows that the model is judged on, and that have the input.
        features: (those rows, columns).
    """

    rows: np.ndarray
    features: np.ndarray


def cross_fitted(
    blocks: list[FeatureBlock], targets: np.ndarray, patients: np.ndarray, seed: int, among: np.ndarray | None = None
) -> np.ndarray:
    """Each row's targets, less their mean, as a ridge regression on other patients of its block predicts them.

    Args:
        targets: (rows, targets).
        patients: each row's patient, as codes from 0.
        among: a mask of the rows that may be fitted on; all by default.

    Returns:
        (rows, targets), with NaN for a row that is in no block.

    Example:
        >>> x = np.linspace(-1, 1, 200)[:, None]
        >>> scores = cross_fitted([FeatureBlock(np.arange(200), x)], 3 * x, np.arange(200), seed=0)
        >>> np.allclose(scores, 3 * x, atol=0.05)
        True
    """
    rng = np.random.default_rng(seed)
    fold_of_row = fold_of_rows(patients, seed)
    may_fit = np.ones(len(patients), bool) if among is None else among
    scores = np.full(targets.shape, np.nan)
    for block in blocks:
        rows = block.rows
        if not may_fit[rows].any():
            continue
        features = _standardised(block.features, rng)
        centred = targets[rows] - targets[rows[may_fit[rows]]].mean(axis=0)
        folds = [fold_of_row[rows] == fold for fold in range(_FOLDS)]
        parts = [(features[fold & may_fit[rows]], centred[fold & may_fit[rows]]) for fold in folds]
        grams = np.array([x.T @ x for x, _ in parts], np.float64)
        products = np.array([x.T @ y for x, y in parts])
        for number, fold in enumerate(folds):
            weights = _ridge(grams.sum(axis=0) - grams[number], products.sum(axis=0) - products[number])
            scores[rows[fold]] = features[fold] @ weights
    return scores


def fold_of_rows(patients: np.ndarray, seed: int) -> np.ndarray:
    """Each row's fold in `cross_fitted`. A patient's rows share one."""
    return (np.random.default_rng([seed, _FOLDS]).permutation(patients.max() + 1) % _FOLDS)[patients]


def fitted(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The targets (rows, targets), less their mean, as a ridge regression on these very rows gives them."""
    features = _standardised(features, np.random.default_rng(0)).astype(np.float64)
    return features @ _ridge(features.T @ features, features.T @ targets)


def _ridge(gram: np.ndarray, products: np.ndarray) -> np.ndarray:
    """The penalty is the number of columns, as if together they explained half of the target's variance."""
    return solve(gram + len(gram) * np.eye(len(gram)), products, assume_a="pos")


def _standardised(features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    features = features.astype(np.float32)
    features -= features.mean(axis=0, dtype=np.float64)
    spread = features.std(axis=0)
    features /= np.where(spread > 0, spread, 1)
    if features.shape[1] <= _MOST_COLUMNS:
        return features
    return _standardised(features @ rng.standard_normal((features.shape[1], _MOST_COLUMNS), np.float32), rng)
