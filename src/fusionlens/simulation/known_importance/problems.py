"""The ten decision functions, with their gradients.

`z` is (rows, 4 inputs, 10 teacher features).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Problem:
    """A decision function: its `value` (rows,) and its `gradient`, which has the shape of `z`."""

    formula: str
    value: Callable[[np.ndarray], np.ndarray]
    gradient: Callable[[np.ndarray], np.ndarray]

    def importance(self, z: np.ndarray) -> np.ndarray:
        """Each input's true share: the absolute gradient, summed by input, normalised row by row, then averaged."""
        slopes = np.abs(self.gradient(z)).sum(2)
        return (slopes / slopes.sum(1, keepdims=True)).mean(0)


def _norms(z: np.ndarray) -> np.ndarray:
    """The L1 norm of each input's features: (rows, inputs)."""
    return np.abs(z).sum(2)


def _weighted_norms(*weights: float) -> Problem:
    terms = [f"{weight:g} |Z{i}|".removeprefix("1 ") for i, weight in enumerate(weights, 1) if weight]
    factors = np.array(weights, float)
    return Problem(" + ".join(terms), lambda z: _norms(z) @ factors, lambda z: np.sign(z) * factors[:, None])


def _exp_log(z: np.ndarray) -> np.ndarray:
    return np.exp(z[:, 1, 6]) * np.log((z[:, 0, 0] + z[:, 0, 1]) ** 2)


def _exp_log_gradient(z: np.ndarray) -> np.ndarray:
    gradient = np.zeros_like(z)
    gradient[:, 0, :2] = (2 * np.exp(z[:, 1, 6]) / (z[:, 0, 0] + z[:, 0, 1]))[:, None]
    gradient[:, 1, 6] = _exp_log(z)
    return gradient


def _product(z: np.ndarray) -> np.ndarray:
    return _norms(z)[:, [0, 2]].prod(1)


def _product_gradient(z: np.ndarray) -> np.ndarray:
    gradient = np.zeros_like(z)
    gradient[:, [0, 2]] = np.sign(z[:, [0, 2]]) * _norms(z)[:, [2, 0], None]
    return gradient


PROBLEMS = {
    1: _weighted_norms(1, 0, 0, 0),
    2: _weighted_norms(0, 1, 0, 0),
    3: _weighted_norms(0, 0, 1, 0),
    4: _weighted_norms(0, 0, 0, 1),
    5: _weighted_norms(1, 1, 0, 0),
    6: _weighted_norms(0, 0, 1, 1),
    7: _weighted_norms(1, 1, 1, 1),
    8: Problem("exp(Z2[7]) ln((Z1[1] + Z1[2])²)", _exp_log, _exp_log_gradient),
    9: _weighted_norms(4, 1, 2, 0.5),
    10: Problem("|Z1| |Z3|", _product, _product_gradient),
}
