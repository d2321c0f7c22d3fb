"""Whether the model's own output, before any recalibration, is the risk that it claims to be.

With y the label, p the output and L its log-odds (Van Calster and others 2016):

    observed over expected = sum(y) / sum(p)
    intercept: a in logit P(y) = a + L
    slope: b in logit P(y) = a' + b L
    Brier score = mean((y - p) ** 2)
"""

from dataclasses import dataclass, replace
from math import exp, inf, isnan, log, nan

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from fusionlens import privacy
from fusionlens.stats import sample_size
from fusionlens.stats.calibration import TOLERANCE
from fusionlens.stats.estimates import Estimate, Z, area_under_roc
from fusionlens.stats.metrics import class_log_odds
from fusionlens.stats.population import Population
from fusionlens.stats.regression import logistic_regression
from fusionlens.stats.threads import one_blas_thread

_CERTAIN = 69  # log-odds from which an output was exactly 0 or 1
_CURVE_POINTS = 60
_CASES_A_KNOT = 50
_FEWEST_FOR_SLOPE = 5  # patients of each class. With fewer, its interval is far too narrow
_ASTRAY_SHARE = 0.1  # of the rows, over which a curve must be surely off


@dataclass(frozen=True)
class Limits:
    """How a ratio that should be 1 is judged. Each limit stands for itself and for its inverse.

    Attributes:
        slight: an estimate within this is no fault, however sure it is.
        sure: a fault also needs an interval that lies beyond this.
        holding: an interval within this rules a fault out.
    """

    slight: float
    sure: float
    holding: float

    def holds(self, value: float, low: float, high: float) -> bool | None:
        """False for a fault, True if one is ruled out, and None if there are too few patients to tell."""
        if (value > self.slight and low > self.sure) or (value < 1 / self.slight and high < 1 / self.sure):
            return False
        return True if low >= 1 / self.holding and high <= self.holding else None

    def patients_needed(self, patients: int, value: float, low: float, high: float) -> float:
        """The patients with whom `holds` would have an answer, if the estimate stayed as it is."""
        rooms = [min(value - 1 / self.holding, self.holding - value)]
        if not 1 / self.slight <= value <= self.slight:
            rooms.append(max(value - self.sure, 1 / self.sure - value))
        return sample_size.patients_to_narrow(patients, high - low, 2 * max(rooms))


LIMITS = {"observed_over_expected": Limits(1.1, 1, 1.25), "slope": Limits(1.25, 1.1, 1.45)}


@dataclass(frozen=True)
class OwnCalibration:
    """An audit's answer on the model's own output, as `.results.calibration`. It holds aggregates only.

    Attributes:
        table: a row a class against the others; with two classes, only class 1. It has `observed_over_expected`,
            `intercept`, `slope` and `brier`, each with `_low` and `_high`, and the Brier score of `chance`.
        curves: by class, a smooth curve: the `observed` rate at each `risk`, with a pointwise band `low` and `high`.
            It is empty where too few patients have the class, or the outputs hardly differ.
        faults: by class, those of "observed_over_expected", "slope" and "curve" that are surely off.
        holds: False if there is a fault, True if all are ruled out, and None if there are too few patients to tell.
        patients: all that were judged.
        patients_to_tell: with how many `holds` would no longer be None.
        patients_for_precision: how many a validation study needs for each measure, by Riley and others (2021).
        stated_prevalence: that to which the rows were weighted, if any.
        has_certainties: whether some outputs were exactly 0 or 1.
    """

    table: pd.DataFrame
    curves: dict[int, pd.DataFrame]
    faults: dict[int, tuple[str, ...]]
    holds: bool | None
    patients: int
    patients_to_tell: float
    patients_for_precision: dict[str, float]
    stated_prevalence: float | None = None
    has_certainties: bool = False


@one_blas_thread
def measure_calibration(
    logits: np.ndarray, y: np.ndarray, patients: np.ndarray, prevalence: float | None = None
) -> OwnCalibration:
    """Judge a model's own output as a risk.

    Args:
        logits: log-odds (rows, 1) for two classes, and logits (rows, classes) for more.
        y: each row's class, from 0.
        patients: each row's patient, as a code from 0.
        prevalence: with two classes, the true share of cases, if the rows were sampled by their outcome.

    Returns:
        The measures with their intervals by patient, a smooth curve, and whether they show a fault.

    Example:
        >>> y = np.arange(1000) % 4 == 0
        >>> answer = measure_calibration(np.full((1000, 1), logit(0.2)), y, patients=np.arange(1000))
        >>> answer.table["observed_over_expected"].round(2).tolist(), answer.holds
        ([1.25], False)
    """
    binary = logits.shape[1] == 1
    stated = prevalence if binary else None
    outputs = class_log_odds(logits)
    patient_count = len(np.unique(patients))
    lines, curves, faults = {}, {}, {}
    patients_to_tell = []
    precision: dict[str, float] = {}
    for k in [1] if binary else range(logits.shape[1]):
        population = Population(y == k, patients, stated)
        measures = calibration_measures(outputs[:, k], population)
        lines[k] = {key: cell for name, value in measures.items() for key, cell in value.columns(name).items()}
        lines[k]["chance"] = population.prevalence * (1 - population.prevalence)
        curves[k] = smooth_curve(outputs[:, k], population)
        verdicts = {name: limits.holds(*measures[name].triple) for name, limits in LIMITS.items()}
        faults[k] = tuple(name for name, verdict in verdicts.items() if verdict is False)
        if _is_astray(curves[k], expit(outputs[:, k]), population):
            faults[k] += ("curve",)
        unsettled = [name for name, verdict in verdicts.items() if verdict is None]
        patients_to_tell += [LIMITS[name].patients_needed(patient_count, *measures[name].triple) for name in unsettled]
        for name, needed in _patients_for_precision(outputs[:, k], population).items():
            precision[name] = max(needed, precision.get(name, 0))

    holds = None if patients_to_tell else True
    return OwnCalibration(
        table=pd.DataFrame.from_dict(lines, "index"),
        curves=curves,
        faults=faults,
        holds=False if any(faults.values()) else holds,
        patients=patient_count,
        patients_to_tell=float(max(patients_to_tell, default=patient_count)),
        patients_for_precision=precision,
        stated_prevalence=stated,
        has_certainties=bool((np.abs(outputs) >= _CERTAIN).any()),
    )


def calibration_measures(log_odds: np.ndarray, population: Population) -> dict[str, Estimate]:
    """`observed_over_expected`, `intercept`, `slope` and `brier` of outputs (rows,). NaN where undetermined."""
    risk = expit(log_odds)
    finite = finite_log_odds(log_odds)
    ones = np.ones(len(risk))
    slope = logistic_regression(np.column_stack([ones, finite - finite.mean()]), population).estimate(1)
    if population.rarest_patients < _FEWEST_FOR_SLOPE:
        slope = replace(slope, value=nan, low=nan, high=nan)
    brier = population.mean((population.is_case - risk) ** 2)
    return {
        "observed_over_expected": observed_over_expected(risk, population),
        "intercept": logistic_regression(ones[:, None], population, offset=finite).estimate(0),
        "slope": slope,
        "brier": replace(brier, low=max(brier.low, 0), high=min(brier.high, 1)),
    }


def observed_over_expected(risk: np.ndarray, population: Population) -> Estimate:
    """The cases that occurred, over those that `risk` (rows,) expects. Its interval is found on the log scale."""
    observed = population.prevalence
    expected = float(population.weights @ risk)
    if not observed or expected < 1e-12:
        ratio = inf if observed else nan
        return Estimate(ratio, ratio, ratio, population.influence(np.zeros(len(risk))))
    log_ratio = population.estimate(log(observed / expected), population.is_case / observed - risk / expected)
    value, low, high = (exp(end) for end in log_ratio.triple)
    return Estimate(value, low, high, value * log_ratio.influence)


def finite_log_odds(log_odds: np.ndarray) -> np.ndarray:
    """Outputs of exactly 0 or 1, which have no log-odds, take half the odds of the nearest other output, or of 1%.

    >>> expit(finite_log_odds(np.array([-inf, logit(0.001), 0, inf]))).round(4).tolist()
    [0.0005, 0.001, 0.5, 0.995]
    """
    others = log_odds[np.abs(log_odds) < _CERTAIN]
    return log_odds.clip(others.min(initial=logit(0.01)) - log(2), others.max(initial=logit(0.99)) + log(2))


def smooth_curve(log_odds: np.ndarray, population: Population) -> pd.DataFrame:
    """The observed rate at each risk, from logistic regression on a natural cubic spline of the log-odds.

    It leaves out the most extreme outputs, so that neither end tells of a small group.
    """
    finite = finite_log_odds(log_odds)
    start, end = _shareable_range(finite, population.patients)
    if population.rarest_patients < privacy.SMALLEST_GROUP or not end - start > 1e-6:
        return pd.DataFrame(columns=["risk", "observed", "low", "high"], dtype=float)
    knot_count = int(np.clip(2 + population.rarest_patients // _CASES_A_KNOT, 3, 5))
    scaled = (finite - start) / (end - start)
    # Knots between the quantiles of all rows and those of the cases follow the information, which rare cases carry.
    shares = np.linspace(0.05, 0.95, knot_count)
    knots = np.unique(np.mean([np.quantile(scaled[population.is_case == case], shares) for case in (0, 1)], axis=0))
    design = _spline_terms(scaled, knots)
    # The faint penalty keeps the curve finite where the outputs separate the classes.
    fit = logistic_regression(design, population, penalty=1e-4)
    by_risk = logit(np.linspace(expit(start), expit(end), _CURVE_POINTS)[1:-1]).clip(start, end)
    grid = np.union1d(np.linspace(start, end, _CURVE_POINTS), by_risk)
    terms = _spline_terms((grid - start) / (end - start), knots)
    centre = terms @ fit.coefficients
    margin = Z * np.sqrt(np.einsum("gi,ij,gj->g", terms, fit.covariance(), terms).clip(0))
    curve = {"risk": grid, "observed": centre, "low": centre - margin, "high": centre + margin}
    return expit(pd.DataFrame(curve)).dropna()


def _shareable_range(values: np.ndarray, patients: np.ndarray) -> tuple[float, float]:
    """From the first percentile to the last, with more than a small group of patients at or beyond each end."""
    by_patient = pd.Series(values).groupby(patients)
    if by_patient.ngroups < 2 * privacy.SMALLEST_GROUP:
        return nan, nan
    start = max(by_patient.min().nsmallest(privacy.SMALLEST_GROUP).max(), np.quantile(values, 0.005))
    end = min(by_patient.max().nlargest(privacy.SMALLEST_GROUP).min(), np.quantile(values, 0.995))
    return float(np.ceil(start * 20) / 20), float(np.floor(end * 20) / 20)  # rounded, so as to be nobody's own


def _spline_terms(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """A basis (rows, terms) of the curves that are cubic between the knots and straight beyond them."""
    cubics = [((x - knot).clip(0) ** 3 - (x - knots[-1]).clip(0) ** 3) / (knots[-1] - knot) for knot in knots[:-1]]
    return np.column_stack([np.ones(len(x)), x, *(cubic - cubics[-1] for cubic in cubics[:-1])])


def distance_from_diagonal(curve: pd.DataFrame) -> pd.Series:
    """At each point of a curve, by how much the observed rate is surely not the risk."""
    return np.maximum(curve["low"] - curve["risk"], curve["risk"] - curve["high"]).clip(lower=0)


def _is_astray(curve: pd.DataFrame, risk: np.ndarray, population: Population) -> bool:
    """Whether the curve is surely off by over `TOLERANCE` for many rows, as one can be whose errors cancel."""
    if curve.empty:
        return False
    distance = np.interp(risk, curve["risk"], distance_from_diagonal(curve))
    return bool(population.weights @ (distance > TOLERANCE) >= _ASTRAY_SHARE)


def _patients_for_precision(log_odds: np.ndarray, population: Population) -> dict[str, float]:
    """For more patients who are sampled as these were."""
    share = float(population.is_case.mean())
    auroc = area_under_roc(log_odds[:, None], population.is_case, population.patients).value
    return {
        "auroc": inf if isnan(auroc) else float(sample_size.patients_for_auroc(share, min(max(auroc, 0.5), 0.99))),
        "observed_over_expected": float(sample_size.patients_for_observed_over_expected(share)),
        "slope": float(sample_size.patients_for_slope(finite_log_odds(log_odds))),
    }
