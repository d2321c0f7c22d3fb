"""How the chapters on subgroups, shortcuts and failing groups spell their measures."""

from typing import Any

import numpy as np
import pandas as pd

from fusionlens.auditing.formats import metric_text, metric_value
from fusionlens.report.wording import estimate, listed, triple

MEASURE_NAMES = {
    "sensitivity": "Sensitivity",
    "false_alarms": "False alarms",
    "accuracy": "Accuracy",
    "auroc": "AUROC",
    "prevalence": "Prevalence",
    "flag_rate": "Flag rate",
    "ppv": "PPV",
    "npv": "NPV",
    "observed_over_expected": "Observed over expected",
}
_NO_VALUE = "\N{EN DASH}"


def gap_sentence(line: Any, classes: tuple[str, ...] = ()) -> str:
    """A group's measure beside that of the other patients, from a line of a table of gaps."""
    measure = line["measure"]
    if measure == "observed_over_expected":
        ratio = estimate(*triple(line, "value"), digits=1)
        return f"Cases are {ratio} times those predicted where {line['where']}, against {line['others']:.1f} elsewhere."
    verb = "are" if measure == "false_alarms" else "is"
    return (
        f"{measure_name(line, classes)} {verb} {metric_text(measure, *triple(line, 'value'))} where {line['where']}, "
        f"against {metric_value(measure, line['others'])} elsewhere."
    )


def measure_name(line: Any, classes: tuple[str, ...]) -> str:
    """The name of a line's measure, with its class where each has its own."""
    name = MEASURE_NAMES[line["measure"]]
    return f"{name} for “{classes[line['label']]}”" if len(classes) > 2 and line["measure"] == "sensitivity" else name


def some_of(names: list[str], most: int = 4, joint: str = "and") -> str:
    """Names as a sentence lists them, with a count in place of the last of many.

    >>> some_of(["age", "sex", "view", "site"], most=3)
    'age, sex and 2 more'
    """
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return listed(names, joint=joint)


def triples(table: pd.DataFrame, name: str) -> np.ndarray:
    """The columns `name`, `name_low` and `name_high`."""
    return table[[name, f"{name}_low", f"{name}_high"]].to_numpy()


def value_cells(table: pd.DataFrame, name: str, measure: str = "") -> list[str]:
    """Each line's column `name` with its interval, spelt as `measure` is, or else as the measure of that name."""
    return [value_text(measure or name, *line) for line in triples(table, name)]


def value_text(measure: str, value: float, low: float, high: float) -> str:
    """A measure with its interval, or a dash where it could not be measured."""
    if np.isnan(value):
        return _NO_VALUE
    if measure == "observed_over_expected":
        return ratio_text(value, low, high)
    return metric_text(measure, value, low, high)


def difference_text(measure: str, value: float, low: float, high: float) -> str:
    """A difference with its interval; for rates, in points."""
    if np.isnan(value):
        return _NO_VALUE
    if measure in ("auroc", "observed_over_expected"):
        return estimate(value, low, high)
    return estimate(100 * value, 100 * low, 100 * high, digits=0 if high - low > 0.05 else 1)


def ratio_text(value: float, low: float, high: float) -> str:
    """A ratio with its interval, which may have no top."""
    if np.isnan(value):
        return _NO_VALUE
    if low == high:
        return f"{value:g}"
    return estimate(value, low, high) if np.isfinite(high) else f"{value:.2f} (at least {low:.2f})"
