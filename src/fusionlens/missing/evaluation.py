"""How well the measurement and the published linear rule foretell test rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fusionlens.missing.linear_rule import linear_rule

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class MissingEvaluation:
    """Forecasts from validation rows against test rows. `MissingInputs.evaluate` gives it, and has an example.

    Attributes:
        metric: what was forecast.
        table: a row a subset: `missing`, the forecasts `expected` (with `expected_low` and `expected_high`) and
            `linear`, and `observed`, `low` and `high` on the test rows; then every metric on the test rows.
        errors: a row a forecast (`expected`, and the linear rule with each importance method): its `worst` error and
            `rmse`; for a rule also Pearson's `r`, `slope` and `intercept` of the observed metric on the share missing.
        shares: the share of importance that each subset takes away, a column a method.
    """

    metric: str
    table: pd.DataFrame
    errors: pd.DataFrame
    shares: pd.DataFrame

    def plot(self) -> Figure:
        """Draw both forecasts against what the test rows show.

        Returns:
            A Matplotlib figure.

        Example:
            >>> import fusionlens as fl
            >>> z = np.random.default_rng(0).normal(size=(100, 2))
            >>> y = z[:, 0] > 0
            >>> head = fl.FusionHead(lambda rows: rows[:, 0], {"lactate": 1, "age": 1}, train=z)
            >>> fl.missing_inputs(head, z[:50], y[:50]).evaluate(z[50:], y[50:]).plot().axes[0].get_xlabel()
            'Forecast AUROC'
        """
        from fusionlens.missing.plots import plot_forecasts

        return plot_forecasts(self.table, self.metric)

    def _repr_html_(self) -> str:
        return self.errors.to_html(float_format="{:.3f}".format)


def judge_forecasts(
    metric: str, validation: pd.DataFrame, test: pd.DataFrame, shares: pd.DataFrame
) -> MissingEvaluation:
    """Compare the table of `MissingInputs` with the same subsets measured on test rows.

    Args:
        shares: the share of importance that each subset takes away, a column a method.
    """
    observed = test[metric].to_numpy()
    expected = validation["expected"].to_numpy()
    errors = {"expected": _errors(expected, observed)}
    for method in shares:
        share = shares[method].to_numpy()
        errors[method] = _errors(linear_rule(share, expected[0], expected[-1]), observed) | _best_line(share, observed)
    front = validation[["missing", "expected", "linear"]].assign(
        observed=observed,
        low=test[f"{metric}_low"],
        high=test[f"{metric}_high"],
        expected_low=validation["low"],
        expected_high=validation["high"],
    )
    return MissingEvaluation(metric, front.join(test.drop(columns="missing")), pd.DataFrame(errors).T, shares)


def _errors(forecast: np.ndarray, observed: np.ndarray) -> dict[str, float]:
    return {"worst": np.abs(forecast - observed).max(), "rmse": np.sqrt(np.mean((forecast - observed) ** 2))}


def _best_line(share: np.ndarray, observed: np.ndarray) -> dict[str, float]:
    covariance = np.cov(share, observed)
    share_variance, observed_variance = np.diag(covariance)
    if not (share_variance > 0 and observed_variance > 0):
        return {"r": np.nan, "slope": np.nan, "intercept": np.nan}
    slope = covariance[0, 1] / share_variance
    return {
        "r": covariance[0, 1] / np.sqrt(share_variance * observed_variance),
        "slope": slope,
        "intercept": observed.mean() - slope * share.mean(),
    }
