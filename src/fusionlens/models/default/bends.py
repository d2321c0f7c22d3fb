"""Bends in the effect of one column: a line through a few knots, which a layer of ReLUs can draw exactly."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from fusionlens import privacy

MOST_BENDS = 24
_KNOTS = 6
_FALSE_ALARMS = 3  # how many straight columns may be expected to pass the test; the penalty then flattens them
_GRID_STEPS = 32  # at least, between the outer knots
_TESTED_ROWS = 20_000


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


def find_bends(columns: np.ndarray, patients: np.ndarray, risks: np.ndarray, wanted: np.ndarray) -> list[Bend]:
    """The columns in which a straight model's errors show a shape, by a score test.

    Args:
        columns: the training rows' table columns.
        patients: a code from 0 for each row.
        risks: the straight model's probabilities, (rows, outputs).
        wanted: what they should be.
    """
    stride = -(-len(columns) // _TESTED_ROWS)
    columns, patients, risks, wanted = columns[::stride], patients[::stride], risks[::stride], wanted[::stride]
    one_row_each = columns[np.unique(patients, return_index=True)[1]]
    bends = [Bend(column, _knots(values)) for column, values in enumerate(one_row_each.T)]
    bends = [bend for bend in bends if len(bend.knots) > 2]
    p_values = np.array([_p_value(bend, columns, risks, wanted) for bend in bends])
    strongest = np.argsort(p_values, kind="stable")[:MOST_BENDS]
    return [bends[place] for place in np.sort(strongest) if p_values[place] * len(bends) <= _FALSE_ALARMS]


def _knots(values: np.ndarray) -> np.ndarray:
    """Quantiles of one value a patient. They are stored, so they are rounded and no small group lies past them."""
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


def _p_value(bend: Bend, columns: np.ndarray, risks: np.ndarray, wanted: np.ndarray) -> float:
    terms = np.column_stack([np.ones(len(columns)), columns[:, bend.column], bend.ramps(columns)])
    statistic = 0.0
    for risk, target in zip(risks.T, wanted.T, strict=True):
        information = (terms.T * (risk * (1 - risk))) @ terms + 1e-3 * np.eye(terms.shape[1])
        score = terms.T @ (target - risk)
        statistic += score @ np.linalg.solve(information, score)
        statistic -= score[:2] @ np.linalg.solve(information[:2, :2], score[:2])
    return float(chdtrc((len(bend.knots) - 1) * risks.shape[1], max(statistic, 0)))
