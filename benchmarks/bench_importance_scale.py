"""Memory and time of the attribution methods on 200,000 rows. About three minutes on two cores."""

from functools import partial

import numpy as np

import fusionlens as fl
from benchmarks.harness import Result, cost
from benchmarks.heads import trained_head

ROWS, COLUMNS = 200_000, 128
CALLS = {
    "Default importance": lambda head, z, y: fl.importance(head, z, y),
    "Shapley values by input": lambda head, z, y: fl.shapley(head, z),
    "All four published methods by column": lambda head, z, y: fl.importance(
        head, z, y, method="average", tolerance=0.2
    ),
}


def main():
    for name in CALLS:
        (short, _), (long, memory) = (cost(prepare, name, rows) for rows in (ROWS // 10, ROWS))
        yield Result(f"{name}, {ROWS:,} rows by {COLUMNS} columns: memory", f"{memory:.2f} GB", "2 GB", memory < 2)
        growth = long / short
        yield Result("Its time, against a tenth of the rows", f"{growth:.1f}x ({long:.3g} s)", "about 10x", growth < 15)


def prepare(name, rows):
    head = trained_head(COLUMNS)[0]
    z = np.random.default_rng(0).standard_normal((rows, COLUMNS), np.float32)
    return partial(CALLS[name], head, z, head.logits(z)[:, 0] > 0)
