"""The published linear rule, and how well it and the measurement foretell test rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class MissingEvaluation:
    """Forecasts from held-out rows against test rows.

    Attributes:
        table: a row a subset: `missing`, the forecasts `expected` and `linear`, and `observed`, `low` and `high` on
            the test rows; then every metric on the test rows.
        errors: a row a forecast (`expected`, and the linear rule with each importance method): its `worst` error and
            `rmse`; for a rule also Pearson's `r`, `slope` and `intercept` of the observed metric on the share missing.
        shares: the share of importance that each subset takes away, a column a method.
    """

    metric: str
    table: pd.DataFrame
    errors: pd.DataFrame
    shares: pd.DataFrame

    def plot(self) -> Figure:
        from fusionlens.missing.plots import plot_forecasts

        return plot_forecasts(self)

    def _repr_html_(self) -> str:
        return self.errors.to_html(float_format="{:.3f}".format)


def published_method(shares: pd.DataFrame) -> str:
    """The importance method behind `linear`: the published average, where it was computed."""
    return "average" if "average" in shares else str(shares.columns[0])


def linear_rule(share: np.ndarray, full: float | np.ndarray, empty: float | np.ndarray) -> np.ndarray:
    """Azmat's equations 5.1 and 6.11: a score falls from `full` to `empty` in step with the share that is missing."""
    return full - share * (full - empty)


def judge(metric: str, held_out: pd.DataFrame, test: pd.DataFrame, shares: pd.DataFrame) -> MissingEvaluation:
    """`held_out` is the table of `MissingInputs`, `test` the same subsets measured on test rows."""
    observed, expected = test[metric].to_numpy(), held_out["expected"].to_numpy()
    errors = {"expected": _errors(expected, observed)}
    for method in shares:
        share = shares[method].to_numpy()
        errors[method] = _errors(linear_rule(share, expected[0], expected[-1]), observed) | _line(share, observed)
    front = held_out[["missing", "expected", "linear"]].assign(
        observed=observed, low=test[f"{metric}_low"], high=test[f"{metric}_high"]
    )
    return MissingEvaluation(metric, front.join(test.drop(columns="missing")), pd.DataFrame(errors).T, shares)


def _errors(forecast: np.ndarray, observed: np.ndarray) -> dict[str, float]:
    return {"worst": np.abs(forecast - observed).max(), "rmse": np.sqrt(np.mean((forecast - observed) ** 2))}


def _line(share: np.ndarray, observed: np.ndarray) -> dict[str, float]:
    (spread, joint), (_, scatter) = np.cov(share, observed)
    if not (spread > 0 and scatter > 0):
        return {"r": np.nan, "slope": np.nan, "intercept": np.nan}
    slope = joint / spread
    return {"r": joint / np.sqrt(spread * scatter), "slope": slope, "intercept": observed.mean() - slope * share.mean()}
