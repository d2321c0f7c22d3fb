"""`small_cnn` from scratch against a frozen ResNet-18, on real images alone. Needs the real test data."""

import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Result
from benchmarks.real_tasks import folds_of, held_out_scores
from fusionlens.cohort import Cohort
from fusionlens.inputs import ImageInput
from fusionlens.models import encode_frozen, train
from fusionlens.study import Study
from fusionlens.study.loading import load_study
from fusionlens.workflows.ingest import build_cohort

ENCODERS = {"small_cnn": {"frozen": False}, "resnet18.a1_in1k": {"frozen": True}}


def main():
    if not (folder := os.environ.get("FUSIONLENS_TEST_DATA")):
        yield Result("Encoders on real images", "not run: FUSIONLENS_TEST_DATA is not set")
        return
    with tempfile.TemporaryDirectory() as work:
        yield _compared("OrganAMNIST, 1,500 crops of 28 px", _organs(Path(folder)), Path(work))
        for size in (64, 224):
            study = load_study("skin", {"source": Path(folder, "pad_ufes_20"), "inputs": {"photo": {"size": size}}})
            yield _compared(f"Skin cancer, 686 photos of {size} px", build_cohort(study, Path(work)), Path(work))


def _organs(data: Path) -> Cohort:
    with np.load(data / "organamnist" / "organamnist.npz") as file:
        pixels, labels = file["val_images"][:1500, None], file["val_labels"][:1500, 0]
    rows = np.arange(len(labels))
    table = pd.DataFrame({"id": rows.astype(str), "patient": rows.astype(str), "label": labels.astype(int), "ct": rows})
    classes = tuple(map(str, np.unique(labels)))
    return Cohort(table, {"ct": ImageInput(kind="image", size=28)}, classes, {"ct": pixels})


def _compared(what: str, cohort: Cohort, work: Path) -> Result:
    """On the first of the five folds."""
    (name,) = cohort.pixels
    texts = []
    for encoder, settings in ENCODERS.items():
        spec = cohort.inputs[name].model_dump() | settings | {"encoder": encoder}
        study = Study(name="images", data={"kind": "table"}, inputs={name: spec})
        fold = next(folds_of(replace(cohort, inputs=study.inputs)))
        start = time.process_time()
        frozen = encode_frozen(fold.pixels, fold.inputs, cache=work / "features")
        auroc, loss = held_out_scores(train(fold, study, frozen=frozen), fold, frozen)
        texts.append(f"{encoder}: AUROC {auroc:.3f}, log-loss {loss:.3f}, {time.process_time() - start:.0f} s")
    return Result(what, "; ".join(texts))
