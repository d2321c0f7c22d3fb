"""Put the outputs of models that were fitted on different folds on one scale."""

from collections.abc import Sequence

import numpy as np

DEFAULT_FOLDS = 5
MAX_FOLDS = 20


def comparable_logits(logits: np.ndarray, y: np.ndarray, folds: Sequence[slice]) -> np.ndarray:
    """Logits (rows, outputs) that rank the rows of each fold as before, and favour no fold.

    Refits differ in their offset and scale. Ranking their outputs together would count that against all of them.
    With two classes, each output becomes its quantile within its fold, and the pooled AUROC is the folds' mean.
    With more, each fold's logits are moved to a common median.

    Args:
        y: each row's class. Every fold has both classes.
        folds: each fold's rows.

    Example:
        >>> logits = np.array([[-1.0], [1.0], [10.0], [30.0]])
        >>> comparable_logits(logits, np.array([0, 1, 0, 1]), [slice(0, 2), slice(2, 4)]).ravel().tolist()
        [0.25, 0.75, 0.25, 0.75]
    """
    if logits.shape[1] > 1:
        medians = [np.median(logits[fold], axis=0) for fold in folds]
        centred = np.concatenate([logits[fold] - median for fold, median in zip(folds, medians, strict=True)])
        return centred + np.mean(medians, axis=0)
    class_shares = np.bincount(y) / len(y)
    return np.concatenate([_quantiles(logits[fold, 0], y[fold], class_shares) for fold in folds])[:, None]


def _quantiles(score: np.ndarray, y: np.ndarray, class_shares: np.ndarray) -> np.ndarray:
    """The share of rows under each score, with half of its ties, had the classes these shares.

    Plain ranks would put the controls of a fold with few cases above the cases of a fold with many.
    """
    weights = (class_shares / np.maximum(np.bincount(y, minlength=2), 1))[y]
    places = np.unique(score, return_inverse=True)[1]
    at_place = np.bincount(places, weights)
    quantiles = at_place.cumsum() - at_place / 2
    return quantiles.round(9)[places]  # so that folds with a constant score tie
