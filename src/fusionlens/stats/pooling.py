"""Pool the outputs of models that were fitted on different folds: their common scale, and their shared error."""

from collections.abc import Sequence

import numpy as np

DEFAULT_FOLDS = 5
MAX_FOLDS = 20
_MUTUAL_SHARE = 2 / 3  # of the patients who train one's model, those whose own model one trains in turn
_MOST_WIDENING = 1.2


def widening(agreement: float, overlap: float) -> float:
    """How many times the error of a pooled AUROC exceeds what independent patients would give.

    A patient of one fold trains another fold's model, and the other way round. So whatever the models learn by chance
    counts twice (Bengio and Grandvalet 2004). Its share of their output shows in how far two of them disagree.

    Args:
        agreement: the correlation between two refits' outputs, in patients whom neither was trained on.
        overlap: the share of their training rows that they have in common.

    Example:
        >>> widening(agreement=1.0, overlap=0.67), round(widening(agreement=0.9, overlap=0.67), 2)
        (1.0, 1.1)
    """
    chance_share = max(1 - agreement, 0) / max(1 - overlap, 0.01)
    return min((1 + _MUTUAL_SHARE * chance_share) ** 0.5, _MOST_WIDENING)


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
