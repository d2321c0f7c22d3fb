"""The decision curve: net benefit over the thresholds that clinicians might choose, and what each input adds to it."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil, floor
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from fusionlens.errors import InputError
from fusionlens.performance.utility import benefit_curve, flags_at, mean_benefit_gain, net_benefit, net_benefit_gain
from fusionlens.stats import sample_size
from fusionlens.stats.population import Population
from fusionlens.stats.threads import one_blas_thread

NEGLIGIBLE = 0.02  # a gain in net benefit, as a share of the prevalence: two of every hundred cases
_ODDS_RATIO = 4  # the default range reaches from this many times below the odds of the outcome to as many above
_STEPS = (0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02)
_MOST_STEPS = 50

Triple = tuple[float, float, float]


@dataclass(frozen=True)
class Benefit:
    """An audit's answer on net benefit, as `.results.benefit`. It holds aggregates only.

    A triple is a value and the ends of its interval. A gain is paired, and is over flagging all or flagging none,
    whichever is better at each threshold.

    Attributes:
        threshold: the model's own, which prices a false alarm for the next two.
        net_benefit, gain: of the model's predictions.
        curve: by `threshold`, the `net_benefit` of flagging every output from it, and the `gain`, each with `_low`
            and `_high`; and the net benefit of `flag_all`.
        mean_gain: over the curve's thresholds.
        without: by input, the mean `loss` over those thresholds when it is masked, with `_low` and `_high`; and the
            `tests` that it takes to find one more case, which is NaN unless the loss is sure.
        curves_without: the net benefit with each input masked: a row a threshold, and a column an input.
        prevalence: the share of cases.
        stated: whether that was stated, and is not the rows' own.
        patients: all that were judged.
        patients_for_precision: how many a validation study needs, by Riley and others (2021).
    """

    threshold: float
    net_benefit: Triple
    gain: Triple
    curve: pd.DataFrame
    mean_gain: Triple
    without: pd.DataFrame
    curves_without: pd.DataFrame
    prevalence: float
    stated: bool
    patients: int
    patients_for_precision: float

    @property
    def negligible(self) -> float:
        """The gain in net benefit up to which it counts as none."""
        return NEGLIGIBLE * self.prevalence

    @property
    def helps(self) -> bool | None:
        """Whether the model beats flagging all and none over the range; None if there are too few patients to tell."""
        _, low, high = self.mean_gain
        if low > 0:
            return True
        return False if high <= self.negligible else None

    @property
    def patients_to_tell(self) -> float:
        """With how many patients `helps` would have an answer, if the estimate stayed as it is."""
        value, low, high = self.mean_gain
        return sample_size.patients_to_narrow(self.patients, high - low, 2 * max(value, self.negligible - value))


@dataclass(frozen=True)
class Masked:
    """The model's `logits` (rows, 1) with the input `name` taken away, which a `share` of the rows had."""

    name: str
    logits: np.ndarray
    share: float


@one_blas_thread
def measure_benefit(
    logits: np.ndarray,
    y: np.ndarray,
    patients: np.ndarray,
    *,
    predictions: np.ndarray,
    threshold: float,
    prevalence: float | None = None,
    span: tuple[float, float] | None = None,
    masked: Iterable[Masked] = (),
) -> Benefit:
    """The net benefit of a model with two classes.

    Args:
        logits, y, patients, prevalence: as for `measure_calibration`.
        predictions: 1 for each row that the model flags as it is used.
        threshold: the probability from which it does so.
        span: the lowest and highest threshold of the curve; by default around the prevalence.
        masked: the outputs without each input.

    Returns:
        Net benefit as the model is used, its decision curve, and the loss without each input.

    Example:
        >>> y = np.arange(100) >= 80
        >>> logits = np.where(y, 3.0, -3.0)[:, None]
        >>> benefit = measure_benefit(logits, y, np.arange(100), predictions=y, threshold=0.2)
        >>> round(benefit.net_benefit[0], 2), benefit.helps
        (0.2, True)
    """
    population = Population(y, patients, prevalence)
    thresholds = threshold_grid(population.prevalence, span)
    risk = expit(logits[:, 0].astype(np.float64))

    def better_default(at: float) -> np.ndarray:
        return np.full(len(y), at < population.prevalence)

    lines = []
    for at in thresholds:
        flagged = flags_at(risk, at)
        benefit = net_benefit(flagged, population, at)
        gain = net_benefit_gain(flagged, better_default(at), population, at) if at < population.prevalence else benefit
        flag_all = (population.prevalence - at) / (1 - at)
        lines.append({"threshold": at, **benefit.columns("net_benefit"), **gain.columns("gain"), "flag_all": flag_all})

    # One risk just under the prevalence for everyone flags all at the lower thresholds, and none at the others.
    default_risk = np.full(len(y), population.prevalence - 1e-9)
    without, curves_without = _masked_inputs(risk, masked, population, thresholds)
    sensitivity = float(np.mean(predictions[population.is_case]))
    specificity = 1 - float(np.mean(predictions[~population.is_case]))
    return Benefit(
        threshold=threshold,
        net_benefit=net_benefit(predictions, population, threshold).triple,
        gain=net_benefit_gain(predictions, better_default(threshold), population, threshold).triple,
        curve=pd.DataFrame(lines),
        mean_gain=mean_benefit_gain(risk, default_risk, population, thresholds).triple,
        without=without,
        curves_without=curves_without,
        prevalence=population.prevalence,
        stated=prevalence is not None,
        patients=population.patient_count,
        patients_for_precision=float(
            sample_size.patients_for_net_benefit(population.prevalence, sensitivity, specificity, threshold)
        ),
    )


def as_span(setting: Any) -> tuple[float, float]:
    """A user's `benefit_range`, or an `InputError`."""
    ends = list(setting) if isinstance(setting, Iterable) else []
    if len(ends) != 2 or not all(isinstance(end, Real) for end in ends) or not 0 < ends[0] < ends[1] < 1:
        raise InputError(
            f"`benefit_range` must be a lower and a higher risk between 0 and 1, such as [0.05, 0.3], not {setting!r}."
        )
    return float(ends[0]), float(ends[1])


def threshold_grid(prevalence: float, span: tuple[float, float] | None = None) -> np.ndarray:
    """Round thresholds in even steps: from one end of `span` to the other, or else around the prevalence.

    >>> threshold_grid(0.2)[[0, 1, -1]].tolist(), threshold_grid(0.2, (0.025, 0.03)).size
    ([0.06, 0.07, 0.5], 51)
    """
    low, high = span or expit(logit(prevalence) + np.log(_ODDS_RATIO) * np.array([-1, 1]))
    step = next(step for step in _STEPS if (high - low) / step <= _MOST_STEPS + 1e-9)
    multiples = np.arange(max(ceil(low / step - 1e-9), 1), floor(high / step + 1e-9) + 1) * step
    if span is None and len(multiples) > 1:
        return multiples.round(12)
    return np.unique(np.round([low, *multiples, high], 12))


def _masked_inputs(
    risk: np.ndarray, masked: Iterable[Masked], population: Population, thresholds: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`Benefit.without`, with the greatest loss first, and `Benefit.curves_without`."""
    lines, curves = {}, {}
    for one in masked:
        masked_risk = expit(one.logits[:, 0].astype(np.float64))
        loss = mean_benefit_gain(risk, masked_risk, population, thresholds)
        tests = float(f"{one.share / loss.value:.2g}") if loss.low > 0 else np.nan  # too coarse to tell the share
        lines[one.name] = loss.columns("loss") | {"tests": tests}
        curves[one.name] = benefit_curve(masked_risk, population, thresholds)
    if not lines:
        return pd.DataFrame(), pd.DataFrame()
    without = pd.DataFrame.from_dict(lines, "index").sort_values("loss", ascending=False, kind="stable")
    return without, pd.DataFrame(curves)[without.index]
