"""One format for each kind of number, so that a figure reads the same wherever a page gives it.

AUROC has two decimals and its differences three. Rates and shares are percentages.
"""

from math import isnan

import pandas as pd

from fusionlens.report.wording import estimate, percent

DIFFERENCE_DIGITS = 3


def metric_text(metric: str, value: float, low: float, high: float) -> str:
    """A metric with its interval.

    >>> metric_text("auroc", 0.812, 0.76, 0.85), metric_text("sensitivity", 0.812, 0.76, 0.85)
    ('0.81 (0.76 to 0.85)', '81% (76 to 85%)')
    """
    return estimate(value, low, high) if metric == "auroc" else percent(value, low, high)


def metric_cells(table: pd.DataFrame, metric: str, column: str = "") -> list[str]:
    """Each row's `metric` with its interval, from the columns of that name, or else of `column`."""
    column = column or metric
    return [metric_text(metric, *line) for line in table[[column, f"{column}_low", f"{column}_high"]].to_numpy()]


def metric_value(metric: str, value: float) -> str:
    """A metric that has no interval."""
    return f"{value:.2f}" if metric == "auroc" else percent_value(value)


def percent_value(value: float) -> str:
    """A rate or share that has no interval."""
    return "\N{EN DASH}" if isnan(value) else f"{value:.0%}"


def share_text(value: float, low: float, high: float) -> str:
    """A rate or share without its interval, to the digits that it has beside it.

    >>> share_text(0.9962, 0.994, 0.998)
    '99.6%'
    """
    return percent(value, low, high).partition(" (")[0]


def own_split_note(has_folds: bool) -> str:
    """Ends the caption of a comparison that is not pooled over the folds."""
    return " This rests on one split's test patients, not on all folds." if has_folds else ""
