"""Numbers and lists as a report spells them."""

from collections.abc import Iterable
from math import isnan
from typing import Any

import pandas as pd


def estimate(value: float, low: float, high: float, digits: int = 2) -> str:
    """A value with its interval.

    >>> estimate(0.812, 0.76, 0.85)
    '0.81 (0.76 to 0.85)'
    """
    return "too few rows" if isnan(value) else f"{value:z.{digits}f} ({low:z.{digits}f} to {high:z.{digits}f})"


def triple(line: Any, name: str, scale: float = 1) -> tuple[float, float, float]:
    """The cells `name`, `name_low` and `name_high` of a table's row."""
    return scale * line[name], scale * line[f"{name}_low"], scale * line[f"{name}_high"]


def measurement(value: float) -> str:
    """A measured value, to three digits or as a whole number.

    >>> measurement(0.04123), measurement(1250.4)
    ('0.0412', '1,250')
    """
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def cells(table: pd.DataFrame, name: str, digits: int = 2) -> list[str]:
    """Each row's value with its interval, as text, from the columns `name`, `name_low` and `name_high`."""
    return [
        estimate(value, low, high, digits)
        for value, low, high in table[[name, f"{name}_low", f"{name}_high"]].to_numpy()
    ]


def percent(value: float, low: float, high: float) -> str:
    """A share with its interval.

    >>> percent(0.812, 0.76, 0.85)
    '81% (76 to 85%)'
    """
    digits = 1 if 0 < high - low < 0.01 else 0  # or a narrow interval would read as none
    return "too few rows" if isnan(value) else f"{value:.{digits}%} ({100 * low:.{digits}f} to {high:.{digits}%})"


def listed(names: Iterable[str], nothing: str = "nothing", joint: str = "and") -> str:
    """Names as a sentence lists them.

    >>> listed(["age", "sex", "view"])
    'age, sex and view'
    """
    *first, last = list(names) or [nothing]
    return f"{', '.join(first)} {joint} {last}" if first else last
