"""`small_cnn` from scratch against frozen backbones, on real images alone. Needs the real test data."""

import os
import tempfile
import time
from dataclasses import replace
from itertools import islice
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

ENCODERS = {
    "small_cnn": {"frozen": False},
    "resnet18.a1_in1k": {"frozen": True},
    "densenet121.tv_in1k": {"frozen": True},
}
TASKS = {
    "Cardiomegaly, 1,860 X-rays": ("chestxray14", "nih_cxr14", "xray", {"positive": "Cardiomegaly"}),
    "Effusion, 1,860 X-rays": ("chestxray14", "nih_cxr14", "xray", {"positive": "Effusion"}),
    "Skin cancer, 686 photos": ("skin", "pad_ufes_20", "photo", {}),
}


def main():
    if not (folder := os.environ.get("FUSIONLENS_TEST_DATA")):
        yield Result("Encoders on real images", "not run: FUSIONLENS_TEST_DATA is not set")
        return
    with tempfile.TemporaryDirectory() as work:
        yield _compared("OrganAMNIST, 1,500 crops of 28 px", _organs(Path(folder)), Path(work))
        for size, folds in ((64, 5), (224, 1)):
            for what, (name, source, image, label) in TASKS.items():
                changes = {"source": Path(folder, source), "inputs": {image: {"size": size}}, "data": {"label": label}}
                cohort = build_cohort(load_study(name, changes), Path(work))
                yield _compared(f"{what} of {size} px, {folds} of 5 folds", cohort, Path(work), folds)


def _organs(data: Path) -> Cohort:
    with np.load(data / "organamnist" / "organamnist.npz") as file:
        pixels, labels = file["val_images"][:1500, None], file["val_labels"][:1500, 0]
    rows = np.arange(len(labels))
    table = pd.DataFrame({"id": rows.astype(str), "patient": rows.astype(str), "label": labels.astype(int), "ct": rows})
    classes = tuple(map(str, np.unique(labels)))
    return Cohort(table, {"ct": ImageInput(kind="image", size=28)}, classes, {"ct": pixels})


def _compared(what: str, cohort: Cohort, work: Path, folds: int = 1) -> Result:
    """The means over the first `folds` of the five."""
    (name,) = cohort.pixels
    texts = []
    for encoder, settings in ENCODERS.items():
        if encoder.startswith("densenet") and cohort.inputs[name].size < 32:  # it halves an image five times
            continue
        spec = cohort.inputs[name].model_dump() | settings | {"encoder": encoder}
        study = Study(name="images", data={"kind": "table"}, inputs={name: spec})
        chosen = list(islice(folds_of(replace(cohort, inputs=study.inputs)), folds))
        start = time.process_time()
        frozen = encode_frozen(cohort.pixels, study.inputs, cache=work / "features")
        scores = [held_out_scores(train(fold, study, frozen=frozen), fold, frozen) for fold in chosen]
        auroc, loss = np.mean(scores, axis=0)
        texts.append(f"{encoder}: AUROC {auroc:.3f}, log-loss {loss:.3f}, {time.process_time() - start:.0f} s")
    return Result(what, "; ".join(texts))
