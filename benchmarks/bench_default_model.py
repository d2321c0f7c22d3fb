"""The default model against tuned logistic regression and boosting, on real tasks. Needs the real test data."""

import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Result
from benchmarks.real_tasks import DEVELOPMENT, UNTOUCHED, folds_of, held_out_scores, scores_of
from fusionlens.cohort import Cohort
from fusionlens.models import FittedModel, FrozenFeatures, train
from fusionlens.models.baselines import BOOSTING, LOGISTIC, peer_logits
from fusionlens.study import Study

SMALL_COHORT = 200  # patients


def main():
    if not (folder := os.environ.get("FUSIONLENS_TEST_DATA")):
        yield Result("The default model on real tasks", "not run: FUSIONLENS_TEST_DATA is not set")
        return
    with tempfile.TemporaryDirectory() as work:
        for group, tasks in {"development": DEVELOPMENT, "untouched": UNTOUCHED}.items():
            loaded = {name: task.load(Path(folder), Path(work)) for name, task in tasks.items()}
            yield from results(group, loaded)
            yield from results(group, loaded, SMALL_COHORT)


def results(
    group: str, tasks: dict[str, tuple[Cohort, Study, FrozenFeatures]], patients: int | None = None
) -> Iterator[Result]:
    """Each task's means over its folds, with all its patients or with as many as `patients`."""
    size = f", {patients} patients" if patients else ""
    leads = []
    for name, (cohort, study, frozen) in tasks.items():
        folds = list(folds_of(cohort, patients))
        start = time.process_time()
        models = [train(fold, study, frozen=frozen) for fold in folds]
        seconds = (time.process_time() - start) / len(folds)
        auroc, loss = np.mean([held_out_scores(*pair, frozen) for pair in zip(models, folds, strict=True)], axis=0)
        peers = _peer_scores(folds, study, frozen)
        leads.append(auroc - peers["auroc"].max())
        measured = (
            f"AUROC {auroc:.4f}, {LOGISTIC} {peers.at[LOGISTIC, 'auroc']:.4f}, "
            f"{BOOSTING} {peers.at[BOOSTING, 'auroc']:.4f}; log-loss {loss:.4f}, "
            f"{peers.at[LOGISTIC, 'loss']:.4f}, {peers.at[BOOSTING, 'loss']:.4f}; {seconds:.1f} s a fit"
        )
        met = leads[-1] >= -0.005 and loss <= peers["loss"].min()
        yield Result(name + size, measured, "at most 0.005 below, log-loss no worse", met)
        if patients is None:
            yield _absence(name, models, folds, study, frozen)
    yield Result(f"Mean lead in AUROC, {group} tasks{size}", f"{np.mean(leads):+.4f}", "0.01", np.mean(leads) >= 0.01)


def _peer_scores(folds: list[Cohort], study: Study, frozen: FrozenFeatures) -> pd.DataFrame:
    """Each peer's mean `auroc` and `loss`."""
    rows = [
        (peer, *scores_of(logits, fold)) for fold in folds for peer, logits in peer_logits(fold, study, frozen).items()
    ]
    return pd.DataFrame(rows, columns=["peer", "auroc", "loss"]).groupby("peer").mean()


def _absence(task: str, models: list[FittedModel], folds: list[Cohort], study: Study, frozen: FrozenFeatures) -> Result:
    """The input whose absence costs the most AUROC, against a refit without it."""
    names = list(folds[0].inputs)
    aurocs = np.zeros(len(names))
    for model, fold in zip(models, folds, strict=True):
        z = model.encode(fold.take(fold.rows_of("test")), frozen).z
        head = model.head(z)
        absent = np.concatenate(list(model.absent.values()))
        for place in range(len(names)):
            aurocs[place] += scores_of(head.logits(np.where(head.layout.owner == place, absent, z)), fold)[0] / len(
                folds
            )
    leading = names[aurocs.argmin()]
    others = {name: spec for name, spec in folds[0].inputs.items() if name != leading}
    reduced = [replace(fold, inputs=others) for fold in folds]
    refitted = np.mean([held_out_scores(train(fold, study, frozen=frozen), fold, frozen)[0] for fold in reduced])
    measured = f"AUROC {aurocs.min():.4f}, refitted {refitted:.4f}"
    return Result(f"{task}, without {leading}", measured, "within 0.02", aurocs.min() >= refitted - 0.02)
