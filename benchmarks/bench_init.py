"""The time of `fusionlens init` on long and on wide tables. About a minute on one core."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.harness import Result
from fusionlens.drafting import draft_study


def write_table(file, rows, labs):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(50, 10, (rows, labs)).round(2)).add_prefix("lab_")
    frame = frame.mask(rng.random(frame.shape) < 0.1)
    others = {
        "MRN": [f"P{number:07}" for number in rng.integers(rows, size=rows)],
        "Accession": [f"A{number}" for number in range(rows)],
        "Study date": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(10**8, size=rows), "s"),
        "Age": rng.integers(18, 90, rows),
        "Sex": rng.choice(["F", "M"], rows),
        "Ward": rng.choice(list("ABCDEFGH"), rows),
        "Note": [f"Cough and fever for {number} hours" for number in rng.integers(5000, size=rows)],
        "Sick": (rng.random(rows) < 0.2).astype(int),
    }
    pd.concat([pd.DataFrame(others), frame], axis=1).to_csv(file, index=False)


def cpu_seconds(rows, labs):
    with TemporaryDirectory() as folder:
        file = Path(folder, "cases.csv")
        write_table(file, rows, labs)
        start = time.process_time()
        draft_study(file, ["Sick"])
        return time.process_time() - start


def main():
    for what, small, large in [
        ("100,000 rows by 28 columns", (10_000, 20), (100_000, 20)),
        ("1,000 rows by 2,008 columns", (1000, 200), (1000, 2000)),
    ]:
        short, long = cpu_seconds(*small), cpu_seconds(*large)
        measured = f"{long / short:.1f}x ({long:.1f} s)"
        yield Result(f"{what}, against a tenth of it", measured, "about 10x", long / short < 15)
