"""Inputs whose `clues`, such as the words of a note, nearly give the label away."""

import numpy as np
from scipy import sparse

from fusionlens import privacy
from fusionlens.stats.estimates import Estimate, area_under_roc, rate

_FOLDS = 4
_MOST_ROWS = 20_000
_INVERSE_PENALTY = 0.1


def held_out_auroc(clues: sparse.csr_array, in_class: np.ndarray, patients: np.ndarray) -> Estimate | None:
    """The AUROC of a lasso on the clues, for patients that it was not fitted on; None if a class is too small."""
    from sklearn.svm import LinearSVC

    rows = np.arange(0, len(in_class), 1 + len(in_class) // _MOST_ROWS)
    clues, in_class, patients = clues[rows], in_class[rows], patients[rows]
    folds = np.random.default_rng(0).integers(_FOLDS, size=patients.max() + 1)[patients]
    scores = np.zeros(len(rows))
    for fold in np.unique(folds):
        fitted = folds != fold
        if len(np.unique(in_class[fitted])) < 2:
            return None
        lasso = LinearSVC(penalty="l1", C=_INVERSE_PENALTY, dual=False, tol=0.01, random_state=0)
        scores[~fitted] = lasso.fit(clues[fitted], in_class[fitted]).decision_function(clues[~fitted])
    return area_under_roc(scores[:, None], in_class.astype(int), patients)


def purest_clue(clues: sparse.csr_array, in_class: np.ndarray, patients: np.ndarray, covers: float) -> Estimate | None:
    """The class's share of the rows with the clue that most surely means it, of the clues that `covers` of it has."""
    hits = clues.T @ in_class.astype(float)
    sizes = clues.sum(axis=0)
    best = np.argmax(np.where(hits >= covers * in_class.sum(), hits / (sizes + 4), -1))
    has_clue = clues[:, [best]].toarray()[:, 0] > 0
    if hits[best] < covers * in_class.sum() or privacy.group_size(has_clue, patients) < privacy.SMALLEST_GROUP:
        return None
    return rate(in_class, patients, has_clue)
