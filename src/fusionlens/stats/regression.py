"""Logistic regression on a few terms, with weights, an offset and what its intervals by patient need."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fusionlens.stats.estimates import Estimate
from fusionlens.stats.population import Population

_MAX_STEPS = 50


@dataclass(frozen=True)
class Regression:
    """A fit to a population's rows.

    Attributes:
        coefficients: (terms,). They are NaN if the rows do not determine them, as when a term separates the classes.
        row_terms: (rows, terms), whose weighted means move as the coefficients do.
    """

    population: Population
    coefficients: np.ndarray
    row_terms: np.ndarray

    def estimate(self, term: int) -> Estimate:
        """One coefficient, with its interval by patient."""
        return self.population.estimate(float(self.coefficients[term]), self.row_terms[:, term])

    def covariance(self) -> np.ndarray:
        """Of the coefficients, by patient: (terms, terms)."""
        influence = np.array([self.population.influence(terms) for terms in self.row_terms.T])
        return influence @ influence.T


def logistic_regression(
    design: np.ndarray, population: Population, offset: np.ndarray | float = 0, penalty: np.ndarray | float = 0
) -> Regression:
    """Fit logit P(y) = offset + design @ coefficients by Newton's method.

    Args:
        design: (rows, terms).
        penalty: for each term, the precision of a Gaussian prior around 0.

    Example:
        >>> rows = Population(np.array([0, 0, 0, 1]), patients=np.arange(4))
        >>> np.exp(logistic_regression(np.ones((4, 1)), rows).coefficients).round(3).tolist()
        [0.333]
    """
    rows, terms = design.shape
    weights = population.weights
    precision = np.broadcast_to(penalty, terms) / rows
    signs = np.where(population.is_case, -1.0, 1.0)

    def loss(trial: np.ndarray) -> float:
        return float(weights @ np.logaddexp(0, signs * (offset + design @ trial)) + precision @ trial**2 / 2)

    coefficients = np.zeros(terms)
    least_loss = loss(coefficients)
    for _ in range(_MAX_STEPS):
        risk = expit(offset + design @ coefficients)
        residuals = population.is_case - risk
        curvature = (design.T * (weights * risk * (1 - risk))) @ design + np.diag(precision)
        if np.linalg.matrix_rank(curvature, tol=1e-13) < terms:
            break
        inverse = np.linalg.inv(curvature)
        step = inverse @ (design.T @ (weights * residuals) - precision * coefficients)
        if np.abs(step).max() < 1e-7:
            return Regression(population, coefficients, residuals[:, None] * (design @ inverse))
        while (new_loss := loss(coefficients + step)) > least_loss + 1e-14:
            step /= 2
        coefficients = coefficients + step
        least_loss = new_loss
    return Regression(population, np.full(terms, np.nan), np.zeros((rows, terms)))
