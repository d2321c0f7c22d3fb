"""Estimates in a data frame as the cells of a report's table."""

import pandas as pd

from fusionlens.report.wording import estimate


def cells(table: pd.DataFrame, name: str, digits: int = 2) -> list[str]:
    """The columns `name`, `name_low` and `name_high`, spelled as one."""
    values = table[[name, f"{name}_low", f"{name}_high"]].to_numpy(float).round(digits) + 0.0  # no "-0.00"
    return [estimate(value, low, high, digits) for value, low, high in values]
