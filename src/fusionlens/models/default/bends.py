"""Bends in the effect of one column: a line through a few knots, which a layer of ReLUs can draw exactly."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from fusionlens import privacy
from fusionlens.models.default.folds import repetition

MOST_BENDS = 24
_KNOTS = 6
LEAST_GAIN = 0.05  # in log-likelihood
_VARIANCES = np.array([0, 0.01, 0.03, 0.1, 0.3, 1, 3, 10])  # that the rise over one ramp may have, in log-odds
_PSEUDO_COUNTS = np.array([2, 0.5, 0.5, 0.5, 0.3, 0.2, 0.05, 0.02])  # before any column is seen
_GRID_STEPS = 32  # at least, between the outer knots


@dataclass(frozen=True)
class Bend:
    column: int
    knots: np.ndarray  # rising

    def ramps(self, columns: np.ndarray) -> np.ndarray:
        """For each pair of neighbouring knots, a value that rises from 0 to 1 between them: (rows, knots - 1)."""
        return np.clip((columns[:, self.column, None] - self.knots[:-1]) / np.diff(self.knots), 0, 1)

    def unit_weights(self, ramp_weights: np.ndarray) -> np.ndarray:
        """The weights on `relu(value - knot)` that give the same sum as these on `ramps`: (knots, outputs)."""
        slopes = ramp_weights / np.diff(self.knots)[:, None]
        return np.diff(slopes, axis=0, prepend=0, append=0)


def find_bends(
    columns: np.ndarray, patients: np.ndarray, risks: np.ndarray, wanted: np.ndarray
) -> list[tuple[Bend, float]]:
    """The columns in which a straight model's errors show a shape, each with the prior variance of its ramps' weights.

    How common and how large bends are is estimated from all the columns together. So among a hundred straight ones,
    the few that look bent by chance get next to no freedom.

    Args:
        columns: the training rows' table columns.
        patients: a code from 0 for each row.
        risks: the straight model's probabilities, (rows, outputs).
        wanted: what they should be.
    """
    one_row_each = columns[np.unique(patients, return_index=True)[1]]
    bends = [Bend(column, _knots(values)) for column, values in enumerate(one_row_each.T)]
    bends = [bend for bend in bends if len(bend.knots) > 2]
    if not bends:
        return []
    repetitions = np.array([repetition(bend.ramps(columns), wanted - risks, patients) for bend in bends])
    evidence = [
        _evidence(bend, columns, risks, wanted, 1 / times) for bend, times in zip(bends, repetitions, strict=True)
    ]
    log_likelihoods = np.array([log_likelihood for log_likelihood, _ in evidence])
    information = np.array([largest for _, largest in evidence])
    prior = _PSEUDO_COUNTS
    for _ in range(50):
        posterior = softmax(log_likelihoods + np.log(prior), axis=1)
        prior = posterior.sum(0) + _PSEUDO_COUNTS
    signal = np.outer(information, _VARIANCES)
    freedom = (posterior * signal / (1 + signal)).sum(1)
    variances = freedom / (1 - freedom) / information  # the one variance that shrinks as the posterior does
    variances /= repetitions  # the fit itself counts every row in full
    gains = (posterior * log_likelihoods).sum(1)
    strongest = np.sort(np.argsort(-gains, kind="stable")[:MOST_BENDS])
    return [(bends[place], variances[place]) for place in strongest if gains[place] > LEAST_GAIN]


def _knots(values: np.ndarray) -> np.ndarray:
    """Quantiles of one value a patient. They are stored, so they are rounded, and leave out the extreme patients."""
    values = np.sort(values)
    margin = max(privacy.SMALLEST_GROUP, len(values) // 50)
    inner = values[margin:-margin]
    distinct, counts = np.unique(inner, return_counts=True)
    if len(distinct) < 3:
        return np.empty(0)
    if counts.max() > len(inner) / _KNOTS:  # such as the mean that stands for every gap, which would take most knots
        inner = np.repeat(distinct, np.minimum(counts, max(1, (len(inner) - counts.max()) // _KNOTS)))
    step = 2 ** np.floor(np.log2(float(inner[-1] - inner[0]) / _GRID_STEPS))
    return np.unique(np.round(np.quantile(inner, np.linspace(0, 1, _KNOTS)) / step) * step)


def _evidence(
    bend: Bend, columns: np.ndarray, risks: np.ndarray, wanted: np.ndarray, row_weight: float
) -> tuple[np.ndarray, float]:
    """The log-likelihood of each of `_VARIANCES` against a straight line, and the most information on any one shape."""
    terms = np.column_stack([np.ones(len(columns)), columns[:, bend.column], bend.ramps(columns)])
    log_likelihood = np.zeros(len(_VARIANCES))
    largest = 1e-6
    for risk, target in zip(risks.T, wanted.T, strict=True):
        information = (terms.T * (row_weight * risk * (1 - risk))) @ terms + 1e-6 * np.eye(terms.shape[1])
        score = row_weight * terms.T @ (target - risk)
        straight = np.linalg.solve(information[:2, :2], information[:2, 2:])  # what a line explains of each ramp
        sizes, shapes = np.linalg.eigh(information[2:, 2:] - information[2:, :2] @ straight)
        scores = (score[2:] - score[:2] @ straight) @ shapes
        spread = 1 + np.outer(_VARIANCES, sizes)
        log_likelihood += (np.outer(_VARIANCES, scores**2) / spread - np.log(spread)).sum(1) / 2
        largest = max(largest, sizes[-1])
    return log_likelihood, largest
