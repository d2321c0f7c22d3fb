"""Coverage of the intervals on thresholds and zones, how often a target is met, and the errors of retraining's gates.

Run it from the project's folder: python -m benchmarks.bench_thresholds [simulations]
"""

import sys

import numpy as np
import pandas as pd

from fusionlens.stats.operating_point import OperatingPoint
from tests.simulated_wards import collapses, covered, rejections, target_outcome

DESIGNS = [(250, 1), (1000, 1), (250, 4)]  # patients, and rows each
POINTS = [OperatingPoint("sensitivity", 0.9), OperatingPoint("specificity", 0.9), OperatingPoint("flag_rate", 0.1)]


def means(simulate, simulations, *arguments, **options):
    """The mean outcome for each design."""
    columns = {}
    for patients, rows_each in DESIGNS:
        rng = np.random.default_rng(0)
        outcomes = [simulate(rng, *arguments, patients, rows_each, **options) for _ in range(simulations)]
        columns[f"{patients} x {rows_each}"] = pd.DataFrame(outcomes).mean()
    return pd.DataFrame(columns).round(3).to_string()


def main(simulations: int) -> None:
    print("Coverage", means(covered, simulations), sep="\n")
    for point in POINTS:
        print(f"\nA threshold for {point}", means(target_outcome, simulations, point), sep="\n")
    print("\nRejections of an equal model", means(rejections, simulations // 4), sep="\n")
    print("\nOne site's cases score 1 lower", means(rejections, simulations // 10, fault=1), sep="\n")
    print("\nThe threshold is 1 too high", means(rejections, simulations // 10, blunted=1), sep="\n")
    print("\nCollapse, where nothing changed", means(collapses, simulations), sep="\n")
    print("\nCollapse, from an AUROC of 0.86 to 0.74", means(collapses, simulations // 4, separation=0.9), sep="\n")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
