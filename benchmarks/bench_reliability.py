"""The time and memory of fitting curves and of measuring missing inputs."""

from collections.abc import Iterator

import numpy as np
import relplot
from scipy.special import expit

import fusionlens as fl
from benchmarks.harness import Result, cost, seconds, speedup
from benchmarks.patients import INPUTS, Patients
from fusionlens.reliability.curve_fitting import BIN_COUNTS
from fusionlens.stats.resampling import RESAMPLES

PATIENTS = Patients()


def numpy_loops(head: fl.FusionHead, z: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Algorithm 6.1 as plain loops, spared what can be: one sort a resample, and a polynomial for each curve."""
    probability = expit(head.logits(z)[:, 0].astype(float))
    score, right = np.maximum(probability, 1 - probability), ((probability >= 0.5) == y).astype(float)
    rng, grid, curves = np.random.default_rng(0), np.linspace(0.5, 1, 41), []
    for _ in range(RESAMPLES):
        rows = rng.integers(len(y), size=len(y))
        rows = rows[np.argsort(score[rows])]
        values, hits = score[rows], right[rows]
        for count in BIN_COUNTS:
            starts = np.arange(count) * len(y) // count
            sizes = np.diff(starts, append=len(y))
            means, accuracy = (np.add.reduceat(part, starts) / sizes for part in (values, hits))
            curves.append(np.polyval(np.polyfit(means, accuracy, 2, w=np.sqrt(sizes)), grid))
    return np.percentile(curves, [2.5, 50, 97.5], axis=0)


def fitting(rows: int):
    head, sample = PATIENTS.head(), PATIENTS.draw(rows, 0)
    return lambda: fl.Reliability(head).fit(sample.z, sample.y)


def measuring(rows: int):
    head, sample = PATIENTS.head(), PATIENTS.draw(rows, 0)
    return lambda: fl.missing_inputs(head, sample.z, sample.y, shares=dict.fromkeys(INPUTS, 0.25))


def main() -> Iterator[Result]:
    head, large, small = PATIENTS.head(), PATIENTS.draw(200_000, 0), PATIENTS.draw(2000, 0)
    loops = seconds(lambda: numpy_loops(head, large.z, large.y), repeats=1)
    yield speedup(
        "Fitting 200 resamples by 20 bin counts, 200,000 rows", seconds(fitting(200_000)), loops, "NumPy loops", 20
    )

    probability = expit(head.logits(small.z)[:, 0].astype(float))
    # Its band alone, without the calibration error that it adds by default.
    peer = seconds(
        lambda: relplot.prepare_rel_diagram(
            probability, small.y, num_bootstrap=RESAMPLES, report_CE=False, report_CE_std=False
        )
    )
    yield speedup("The same, 2,000 rows", seconds(fitting(2000), repeats=5), peer, "relplot", 5)

    for what, prepare in (("Fitting a curve", fitting), ("Measuring 16 subsets", measuring)):
        (usual, usual_memory), (most, memory) = cost(prepare, 200_000), cost(prepare, 2_000_000)
        measured = f"{usual:.2f} s and {usual_memory:.2f} GB; {most:.1f} s and {memory:.2f} GB"
        yield Result(f"{what}: 200,000 and 2,000,000 rows", measured)
