import numpy as np
import pytest
import torch

from fusionlens.errors import InputError
from fusionlens.inputs import ImageInput
from fusionlens.inputs.imaging.backbones import Backbone, build_backbone
from fusionlens.models import encode_frozen, train
from fusionlens.models.frozen import FrozenEncoder
from tests.cohorts import toy

TINY_TIMM = {"encoder": "test_resnet.r160_in1k", "pretrained": False, "size": 32}


def test_a_frozen_backbone_sees_each_image_once(monkeypatch):
    cohort, study = toy(100, inputs={"scan": TINY_TIMM | {"frozen": True}})
    forward, seen = Backbone.forward, []
    monkeypatch.setattr(Backbone, "forward", lambda self, pixels: seen.append(len(pixels)) or forward(self, pixels))
    frozen = encode_frozen(cohort.pixels, cohort.inputs)
    model = train(cohort, study, frozen=frozen)
    features = model.encode(cohort, frozen)
    assert sum(seen) == 100
    np.testing.assert_allclose(model.encode(cohort).z, features.z, atol=1e-5)


def test_a_timm_backbone_can_be_trained():
    cohort, study = toy(100, gaps=0.2, inputs={"scan": TINY_TIMM}, training={"max_epochs": 2})
    model = train(cohort, study)
    assert model.weights["branches.0.backbone.network.bn1.num_batches_tracked"] > 0
    assert np.isfinite(model.encode(cohort).z).all()


def test_the_xray_encoder_gives_torchxrayvisions_own_features():
    xrv = pytest.importorskip("torchxrayvision")
    spec = ImageInput(kind="image", encoder="torchxrayvision:densenet121-res224-chex")
    backbone = build_backbone(spec, pretrained=False)
    pixels = np.random.default_rng(0).integers(256, size=(2, 1, 224, 224), dtype=np.uint8)
    theirs = xrv.models.DenseNet().eval()
    theirs.features.load_state_dict(backbone.network[0].state_dict())
    with torch.no_grad():
        expected = theirs.features2(torch.from_numpy(xrv.datasets.normalize(pixels, 255)))
    np.testing.assert_allclose(
        FrozenEncoder(backbone, torch.device("cpu"), 8).features(pixels), expected, rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize("name", ["resnet19", "resnet18.nosuch", "torchxrayvision:nosuch"])
def test_an_unknown_encoder_is_named(name):
    with pytest.raises(InputError, match=name):
        build_backbone(ImageInput(kind="image", encoder=name), pretrained=False)


def test_a_cache_spares_the_images_that_were_seen_before(tmp_path, monkeypatch):
    cohort, _ = toy(30, inputs={"scan": TINY_TIMM | {"frozen": True}})
    expected = encode_frozen(cohort.pixels, cohort.inputs).values["scan"]
    encode_frozen({"scan": cohort.pixels["scan"][10:]}, cohort.inputs, cache=tmp_path)
    forward, seen = Backbone.forward, []
    monkeypatch.setattr(Backbone, "forward", lambda self, pixels: seen.append(len(pixels)) or forward(self, pixels))
    np.testing.assert_allclose(
        encode_frozen(cohort.pixels, cohort.inputs, cache=tmp_path).values["scan"], expected, atol=1e-5
    )
    assert sum(seen) == 10
