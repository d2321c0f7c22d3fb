"""The best network beside gradient boosting on the PhysioNet 2019 stays, cross-validated. Needs the real test data."""

import os
import tempfile
from pathlib import Path

from benchmarks.harness import Result
from fusionlens.study.loading import load_study
from fusionlens.workflows.ava import train_candidates
from fusionlens.workflows.ava.performance import BOOSTING
from fusionlens.workflows.ingest import build_cohort


def main():
    if not (folder := os.environ.get("FUSIONLENS_TEST_DATA")):
        yield Result("Cross-validated AUROC on PhysioNet 2019", "not run: FUSIONLENS_TEST_DATA is not set")
        return
    for seed in range(3):
        study = load_study("sepsis", {"source": Path(folder, "physionet2019_sepsis"), "seed": seed})
        with tempfile.TemporaryDirectory() as work:
            candidates = train_candidates(build_cohort(study, Path(work)), study)
        best = candidates.performance.loc[candidates.best]
        boosting = candidates.performance.loc[BOOSTING]
        measured = (
            f"{candidates.best} {best['crossed']:.3f}, boosting {boosting['crossed']:.3f}; "
            f"difference {best['gap']:.3f} ({best['gap_low']:.3f} to {best['gap_high']:.3f})"
        )
        yield Result(
            f"Cross-validated AUROC on PhysioNet 2019, seed {seed}", measured, "within 0.03", best["gap"] > -0.03
        )
