"""Labelled rows as a sample of a population, whose prevalence may be stated and not the sample's own."""

from dataclasses import dataclass
from functools import cached_property
from math import isnan, nan, sqrt

import numpy as np
from scipy.special import stdtrit

from fusionlens.stats.estimates import Estimate, Z, _wilson


@dataclass(frozen=True, eq=False)
class Population:
    """Weights that give the rows a stated prevalence, and intervals by patient for estimates that use them.

    Attributes:
        y: (rows,), 1 for a case and 0 for any other row.
        patients: (rows,), codes from 0.
        stated: the population's prevalence, which is taken as exact. With None the rows are a plain sample.

    Example:
        >>> enriched = Population(np.array([0, 0, 1, 1]), patients=np.arange(4), stated=0.1)
        >>> enriched.weights.tolist()
        [0.45, 0.45, 0.05, 0.05]
    """

    y: np.ndarray
    patients: np.ndarray
    stated: float | None = None

    @cached_property
    def is_case(self) -> np.ndarray:
        return np.asarray(self.y) == 1

    @cached_property
    def patient_count(self) -> int:
        return int(np.count_nonzero(np.bincount(self.patients)))

    @cached_property
    def rarest_patients(self) -> int:
        """The patients with a case, or those with another row, whichever are fewer."""
        return min(int(np.count_nonzero(np.bincount(self.patients, rows))) for rows in (self.is_case, ~self.is_case))

    @cached_property
    def prevalence(self) -> float:
        """The stated share of cases, or else that of the rows."""
        return float(self.is_case.mean()) if self.stated is None else self.stated

    @cached_property
    def class_weights(self) -> np.ndarray:
        """The weight of one row that is no case, and of one that is."""
        if self.stated is None:
            return np.full(2, 1 / len(self.y))
        return np.array([1 - self.stated, self.stated]) / np.maximum(np.bincount(self.is_case, minlength=2), 1)

    @cached_property
    def weights(self) -> np.ndarray:
        """Each row's weight. They add up to 1."""
        return self.class_weights[self.is_case.astype(np.intp)]

    def influence(self, terms: np.ndarray) -> np.ndarray:
        """Each patient's part in the error of an estimate that moves as the weighted mean of `terms` (rows,) does."""
        centred = terms - self._centres(terms)[self.is_case.astype(np.intp)]
        small_sample = sqrt(self.patient_count / max(self.patient_count - 1, 1))
        return np.bincount(self.patients, self.weights * centred) * small_sample

    def estimate(self, value: float, terms: np.ndarray, unseen: np.ndarray | None = None) -> Estimate:
        """`value` with Student's interval, which is longer on the side of any few patients who make most of its error.

        Args:
            terms: as for `influence`.
            unseen: (2, kinds), by class the terms of kinds of row that the sample may happen to lack. Half a patient
                of each, with as many such rows as patients have whose terms are not 0, lengthens their side.
        """
        influence = self.influence(terms)
        if self.patient_count < 2 or isnan(value):
            return Estimate(value, nan, nan, influence)
        pulls = np.zeros(0)
        if unseen is not None:
            counts = np.bincount(self.patients, terms != 0)
            rows = max(counts.sum() / max(np.count_nonzero(counts), 1), 1)
            pulls = rows * self.class_weights[:, None] * (unseen - self._centres(terms)[:, None])
        below = self._reach(-influence, -pulls[pulls < 0])
        above = self._reach(influence, pulls[pulls > 0])
        return Estimate(value, value - below, value + above, influence)

    def mean(self, values: np.ndarray, unseen: np.ndarray | None = None) -> Estimate:
        """The weighted mean of `values` (rows,), with the interval of `estimate`."""
        return self.estimate(float(self.weights @ values), values, unseen)

    def share(self, value: float, terms: np.ndarray) -> Estimate:
        """`value`, between 0 and 1, with Wilson's interval at the sample size that `terms` imply."""
        influence = self.influence(terms)
        variance = float(influence @ influence)
        size = value * (1 - value) / variance if variance > 1e-20 and 0 < value < 1 else self.rarest_patients
        return Estimate(value, *_wilson(value, max(size, 1)), influence)

    def _centres(self, terms: np.ndarray) -> np.ndarray:
        """By class, that from which `terms` deviate. At a stated prevalence, the number of cases is no error."""
        if self.stated is None:
            return np.full(2, terms.mean())
        return np.bincount(self.is_case, terms, 2) / np.maximum(np.bincount(self.is_case, minlength=2), 1)

    def _reach(self, influence: np.ndarray, halves: np.ndarray) -> float:
        """How far the interval goes on the side where `influence` is positive."""
        variance = float(influence @ influence + halves @ halves / 2)
        if variance < 1e-24:
            return 0.0
        skew = float(influence**2 @ influence + halves**2 @ halves / 2)
        lean = Z**2 / 2 * skew / variance  # for a rate, this is Wilson's shift
        return float(stdtrit(self.patient_count - 1, 0.975)) * sqrt(variance) + max(lean, 0)
