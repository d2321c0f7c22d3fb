from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from fusionlens.inputs.volume import VolumeInput
from fusionlens.models import encode_frozen, train
from fusionlens.models.network import FusionNetwork
from tests.cohorts import toy

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_training_uses_mixed_precision_and_its_model_runs_anywhere(monkeypatch):
    cohort, study = toy(600, gaps=0.1, training={"accelerator": "auto"})
    forward, kinds = FusionNetwork.forward, set()

    def watched(self, batch):
        logits = forward(self, batch)
        kinds.add((self.training, logits.device.type, logits.dtype.itemsize))
        return logits

    monkeypatch.setattr(FusionNetwork, "forward", watched)
    model = train(cohort, study)
    assert kinds == {(True, "cuda", 2), (False, "cuda", 4)}
    features = model.encode(cohort)
    test = features.sample("test")
    assert roc_auc_score(test.y, model.head(features.sample("train").z).logits(test.z)) > 0.85
    np.testing.assert_allclose(replace(model, accelerator="cpu").encode(cohort).z, features.z, atol=1e-3)


def test_the_same_seed_gives_the_same_weights():
    cohort, study = toy(600, training={"accelerator": "cuda"})
    one, other = train(cohort, study), train(cohort, study)
    assert all(torch.equal(one.weights[key], other.weights[key]) for key in one.weights)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_frozen_features_equal_the_cpus(dtype):
    cohort, _ = toy(20, inputs={"scan": {"encoder": "resnet18", "pretrained": False, "frozen": True, "size": 64}})
    pixels = {"scan": cohort.pixels["scan"].astype(dtype) * (np.iinfo(dtype).max // 255)}
    on_cpu, on_gpu = (encode_frozen(pixels, cohort.inputs, accelerator=where) for where in ("cpu", "cuda"))
    (stage,) = on_cpu.stages["scan"]
    for cpu, gpu in (
        (on_cpu.values["scan"], on_gpu.values["scan"]),
        (on_cpu.stages["scan"][stage], on_gpu.stages["scan"][stage]),
    ):
        assert np.linalg.norm(gpu - cpu) < 1e-4 * np.linalg.norm(cpu)


def test_a_volumes_features_equal_the_cpus():
    inputs = {"ct": VolumeInput(kind="volume", encoder="resnet18", pretrained=False, frozen=True, size=64, slices=6)}
    volumes = np.random.default_rng(0).integers(65536, size=(5, 1, 6, 64, 64), dtype=np.uint16)
    volumes[1, 0, :2] = 0
    cpu, gpu = (encode_frozen({"ct": volumes}, inputs, accelerator=where).values["ct"] for where in ("cpu", "cuda"))
    assert np.linalg.norm(gpu - cpu) < 1e-4 * np.linalg.norm(cpu)
