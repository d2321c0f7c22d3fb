"""Training against a bare PyTorch loop, and frozen features against a plain one."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
import torch

from benchmarks.harness import Result, seconds, speedup
from fusionlens.cohort import Cohort
from fusionlens.inputs import ImageInput
from fusionlens.inputs.imaging.backbones import build_backbone
from fusionlens.models import FrozenFeatures, train
from fusionlens.models.frozen import FrozenEncoder
from fusionlens.models.network import cross_entropy
from fusionlens.models.training import untrained
from fusionlens.study import Study
from fusionlens.study.loading import amended, load_study
from fusionlens.workflows.ingest import build_cohort


def main() -> Iterator[Result]:
    study = load_study("synthetic", {"training": {"accelerator": "cpu", "patience": 1000}})
    with TemporaryDirectory() as work:
        cohort = build_cohort(study, Path(work))
    yield _epoch("An epoch of the main job", cohort, amended(study, {"training": {"max_epochs": 10}}), 1.3)
    numbers = cohort.with_inputs({name: cohort.inputs[name] for name in ("independent", "correlated")})
    yield _epoch("An epoch with no images", numbers, amended(study, {"training": {"max_epochs": 100}}), None)
    yield _frozen()


def _epoch(what: str, cohort: Cohort, study: Study, target: float | None) -> Result:
    """Ours is the whole of `train`, set-up included. Both sides validate after each epoch."""
    epochs = study.training.max_epochs
    ours = seconds(lambda: train(cohort, study)) / epochs
    bare = min(_bare_loop(cohort, study) for _ in range(3)) / epochs
    measured = f"{ours / bare:.2f} times a bare loop ({ours:.3g} s against {bare:.3g} s)"
    return Result(what, measured, *((f"at most {target}", ours / bare <= target) if target else ()))


def _bare_loop(cohort: Cohort, study: Study) -> float:
    model = untrained(cohort, study, FrozenFeatures())
    feed = model.feed(cohort, FrozenFeatures())
    network, rng, size = model.build(), np.random.default_rng(0), study.training.batch_size
    rows, held_out = cohort.rows_of("train"), cohort.rows_of("validation")
    optimiser, start = torch.optim.AdamW(network.parameters(), fused=True), time.perf_counter()
    for _ in range(study.training.max_epochs):
        network.train()
        for batch in feed.batches(rng.permutation(rows), size):
            optimiser.zero_grad()
            cross_entropy(network(batch), batch.labels).backward()
            optimiser.step()
        network.eval()
        with torch.no_grad():
            sum(cross_entropy(network(batch), batch.labels) for batch in feed.batches(held_out, size))
    return time.perf_counter() - start


def _frozen() -> Result:
    pixels = np.random.default_rng(0).integers(256, size=(96, 1, 224, 224), dtype=np.uint8)
    backbone = build_backbone(ImageInput(kind="image", encoder="densenet121"), pretrained=False)
    plain = timm.create_model("densenet121", num_classes=0, in_chans=1).eval()

    @torch.inference_mode()
    def loop() -> None:
        for batch in torch.from_numpy(pixels).split(32):
            plain(batch / 255)

    cpu = torch.device("cpu")
    ours = seconds(lambda: FrozenEncoder(backbone, cpu, ImageInput(kind="image").batch_size(cpu)).features(pixels))
    return speedup("Frozen DenseNet-121 features, 96 images, float32", ours, seconds(loop, 2), "a batch-32 loop", 3)
