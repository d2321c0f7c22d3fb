"""`kind: series` on the stays of the sepsis study, and on a table of millions of lines. Needs the real test data."""

import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Result, cost
from benchmarks.real_tasks import folds_of, held_out_scores
from fusionlens.cohort import Cohort
from fusionlens.models import train
from fusionlens.sources.icu import psv
from fusionlens.sources.icu.physionet import MEASUREMENTS
from fusionlens.study import Study
from fusionlens.study.loading import load_study
from fusionlens.workflows.ingest import build_cohort, read_index

TARGET = 0.74
SMALL_COHORT = 400  # patients
COLUMNS = list(dict.fromkeys(column for column, _, _ in MEASUREMENTS.values()))
HOURS = {"kind": "series", "table": "hours.parquet", "time": "ICULOS", "columns": "*", "start": 1, "window": 24}
NUMBERS = {"age": {"kind": "number", "scaling": "rank"}, "hours_before_icu": {"kind": "number", "scaling": "rank"}}


def main():
    yield from reading_costs()
    if not (folder := os.environ.get("FUSIONLENS_TEST_DATA")):
        yield Result("A series on PhysioNet 2019", "not run: FUSIONLENS_TEST_DATA is not set")
        return
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        by_hand = load_study("sepsis", {"source": Path(folder, "physionet2019_sepsis")})
        hand_made = build_cohort(by_hand, work)
        write_stays(hand_made, by_hand.source, work)
        study = Study(name="hours", source=work, data={"kind": "table"}, inputs={"hours": HOURS} | NUMBERS)
        cohort = build_cohort(study, work)
    by_hand = study.model_copy(update={"inputs": hand_made.inputs})
    is_odd = cohort.table["patient"].str[-1].astype(int).to_numpy() % 2 == 1
    parts = {"all stays": np.arange(len(cohort)), "the odd stays, on which nothing was chosen": np.flatnonzero(is_odd)}
    for part, rows in parts.items():
        ours, theirs = auroc(cohort.take(rows), study), auroc(hand_made.take(rows), by_hand)
        measured = f"{ours:.3f}; the default model on the sepsis study's features {theirs:.3f}"
        target = (f"{TARGET}", ours >= TARGET) if part == "all stays" else ()
        yield Result(f"Cross-validated AUROC of a series, {part}", measured, *target)
    ours, theirs = auroc(cohort, study, SMALL_COHORT), auroc(hand_made, by_hand, SMALL_COHORT)
    yield Result(f"The same with {SMALL_COHORT} patients", f"{ours:.3f}; on the study's features {theirs:.3f}")


def write_stays(stays: Cohort, source: Path, folder: Path) -> None:
    """The sepsis study's stays and labels as a table of cases, and their whole records, unaltered, as a long table."""
    hours, _ = psv.hours_of(list(psv.records(psv.containers(source))), [*COLUMNS, "ICULOS"])
    hours.reset_index(names="patient").to_parquet(folder / "hours.parquet")
    stays.table[["patient", "label", *NUMBERS]].to_csv(folder / "cases.csv", index=False)


def auroc(cohort: Cohort, study: Study, patients: int | None = None) -> float:
    """The default model's mean over five folds."""
    return float(np.mean([held_out_scores(train(fold, study), fold, None)[0] for fold in folds_of(cohort, patients)]))


def reading_costs() -> Iterator[Result]:
    costs = []
    for lines in (300_000, 3_000_000):
        with tempfile.TemporaryDirectory() as name:
            write_lines(Path(name), lines)
            costs.append(cost(reading, Path(name)))
        yield Result(f"Reading {lines:,} lines with timestamps from CSV", "{:.1f} s, {:.2f} GB".format(*costs[-1]))
    growth = np.divide(*costs[::-1])
    measured = "{:.1f} times the time, {:.1f} times the memory".format(*growth)
    yield Result("Ten times the lines", measured, "at most 13", bool(growth.max() <= 13))


def write_lines(folder: Path, lines: int) -> None:
    rng = np.random.default_rng(0)
    patients = lines // 300
    admitted = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(500_000, size=patients), "min")
    cases = pd.DataFrame({"patient": range(patients), "admitted": admitted, "label": rng.integers(2, size=patients)})
    cases.to_csv(folder / "cases.csv", index=False)
    owners = rng.integers(patients, size=lines)
    times = admitted[owners] + pd.to_timedelta(rng.integers(48 * 60, size=lines), "min")
    names = rng.choice(COLUMNS[:12], lines)
    table = pd.DataFrame({"patient": owners, "time": times, "name": names, "value": rng.normal(80, 9, lines).round(1)})
    table.to_csv(folder / "lines.csv", index=False)


def reading(folder: Path) -> Callable[[], object]:
    series = HOURS | {"table": "lines.csv", "time": "time", "start": "admitted", "names": "name", "values": "value"}
    study = Study(name="lines", source=folder, data={"kind": "table"}, inputs={"lines": series})
    return lambda: read_index(study, folder)
