"""Coverage of the intervals on thresholds and zones, how often a target is met, and the errors of retraining's gates.

Scores are normal, with an AUROC of 0.86 at a prevalence of 20%, so every true rate has a closed form. Takes a minute.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import Result
from fusionlens.stats.operating_point import OperatingPoint
from tests.simulated_wards import collapses, covered, rejections, target_outcome

REPEATS = 1000
DESIGNS = [(250, 1), (1000, 1), (250, 4)]  # patients, and rows each
POINTS = [OperatingPoint("sensitivity", 0.9), OperatingPoint("specificity", 0.9), OperatingPoint("flag_rate", 0.1)]


def means(simulate: Callable[..., Any], repeats: int, *arguments: Any, **options: Any) -> pd.DataFrame:
    """The mean of each outcome (rows) in each design (columns)."""
    columns = {}
    for patients, rows_each in DESIGNS:
        rng = np.random.default_rng(0)
        outcomes = [simulate(rng, *arguments, patients, rows_each, **options) for _ in range(repeats)]
        columns[f"{patients:,} x {rows_each}"] = pd.DataFrame(outcomes).mean()
    return pd.DataFrame(columns)


def by_design(shares: pd.Series) -> str:
    return "; ".join(f"{design}: {share:.1%}" for design, share in shares.items())


def coverage(what: str, shares: pd.DataFrame) -> Result:
    lowest, highest = shares.min(axis=None), shares.max(axis=None)
    return Result(
        f"Coverage of {what}", f"{lowest:.1%} to {highest:.1%}", "90 to 98%", 0.9 <= lowest <= highest <= 0.98
    )


def main() -> Iterator[Result]:
    shares = means(covered, REPEATS)
    is_zone = shares.index.str.contains(":")
    yield coverage("the measures at a threshold", shares[~is_zone])
    yield coverage("the zones' shares, cases and risks", shares[is_zone])
    for point in POINTS:
        outcomes = means(target_outcome, REPEATS, point)
        yield coverage(f"the range to expect of a threshold for {point}", outcomes.loc[["covered"]])
        yield Result("Its true rate, on average", by_design(outcomes.loc["rate"]))
        error = (outcomes.loc["met"] - outcomes.loc["chance"]).abs().max()
        yield Result("How often it meets the target, against the stated chance", f"within {100 * error:.1f} in 100")
    for gate, share in means(rejections, REPEATS // 4).iterrows():
        yield Result(f"An equal model fails the gate on {gate}", by_design(share), "at most 5%", share.max() <= 0.05)
    planted = means(rejections, REPEATS // 5, fault=1).loc["subgroups"]
    yield Result("One site's cases score a standard deviation lower: rejected", by_design(planted))
    planted = means(rejections, REPEATS // 5, blunted=1).loc["net benefit"]
    yield Result("The threshold is a standard deviation too high: rejected", by_design(planted))
    alarms = means(collapses, REPEATS).iloc[0]
    yield Result("A collapse is found where there is none", by_design(alarms), "at most 5%", alarms.max() <= 0.05)
    yield Result("A fall from 0.86 to 0.74 is found", by_design(means(collapses, REPEATS // 4, separation=0.9).iloc[0]))
