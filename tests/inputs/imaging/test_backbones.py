import json
import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch

from fusionlens.errors import InputError
from fusionlens.inputs import ImageInput
from fusionlens.inputs.imaging.backbones import Backbone, build_backbone
from fusionlens.models import encode_frozen, model_files, train
from fusionlens.models.frozen import FrozenEncoder
from fusionlens.study import Study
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


def published(folder, name, **arguments):
    """A network with random weights, in a folder as timm's authors publish one."""
    network = timm.create_model(name, **arguments).eval()
    timm.models._hub.save_for_hf(network, folder, model_args=arguments or None, safe_serialization=True)
    return network


@pytest.mark.parametrize(("name", "arguments"), [("test_resnet", {}), ("test_vit", {"depth": 2, "global_pool": ""})])
def test_an_encoder_from_a_folder_gives_timms_features_and_is_stored_whole(tmp_path, name, arguments):
    network = published(tmp_path / "encoder", name, **arguments)
    settings = {"kind": "image", "encoder": f"local-dir:{tmp_path}/encoder", "size": 160, "channels": 3, "frozen": True}
    spec = ImageInput(**settings).settled("scan", pd.DataFrame({"scan": []}))
    spec.check_encoder("scan")
    pixels = {"scan": np.random.default_rng(0).integers(256, size=(2, 3, 160, 160), dtype=np.uint8)}
    frozen = encode_frozen(pixels, {"scan": spec})

    mean, std = (torch.tensor(network.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    with torch.no_grad():
        maps = network.forward_features((torch.from_numpy(pixels["scan"]) / 255 - mean) / std)
    np.testing.assert_allclose(frozen.values["scan"], maps.mean((2, 3) if maps.ndim == 4 else 1), atol=1e-4)

    study = Study(name="ward", data={"kind": "table"}, inputs={"scan": settings})
    assert tmp_path / "encoder" / "model.safetensors" in model_files(study)

    shutil.rmtree(tmp_path / "encoder")
    stored = ImageInput(**spec.model_dump(mode="json"))
    again = encode_frozen(pixels, {"scan": stored}, weights=frozen.weights)
    np.testing.assert_allclose(again.values["scan"], frozen.values["scan"], atol=1e-6)


def test_an_encoder_from_the_hub_is_read_through_its_client(tmp_path, monkeypatch):
    network = published(tmp_path, "test_resnet")
    monkeypatch.setattr("timm.models._hub.hf_hub_download", lambda repo_id, filename, **options: tmp_path / filename)
    backbone = build_backbone(ImageInput(kind="image", encoder="hf-hub:ward/net", channels=3), pretrained=True)
    assert torch.equal(backbone.network.layer1[0].conv1.weight, network.layer1[0].conv1.weight)


def test_a_folder_that_holds_no_whole_timm_model_says_what_is_wrong(tmp_path):
    spec = ImageInput(kind="image", encoder=f"local-dir:{tmp_path}", size=160)
    with pytest.raises(InputError, match="must name a folder with"):
        spec.check_encoder("scan")
    (tmp_path / "config.json").write_text('{"model_type": "dinov2"}')
    with pytest.raises(InputError, match="no timm model"):
        spec.check_encoder("scan")
    network = timm.create_model("test_vit", depth=1)
    timm.models._hub.save_for_hf(network, tmp_path, safe_serialization=True)
    configuration = {"architecture": "test_vit", "pretrained_cfg": network.pretrained_cfg}  # without its depth
    (tmp_path / "config.json").write_text(json.dumps(configuration))
    with pytest.raises(InputError, match="encoder_options"):
        build_backbone(spec, pretrained=True)
    assert build_backbone(spec.model_copy(update={"encoder_options": {"depth": 1}}), pretrained=True).features == 64


@pytest.mark.parametrize(
    ("encoder", "wrong", "right"),
    [("inception_v3", 32, 96), ("test_vit", 8, 32), ("test_vit", 100, 96), ("torchxrayvision:densenet121", 16, 64)],
)
def test_a_size_that_an_encoder_cannot_take_whole_is_refused_without_its_weights(encoder, wrong, right):
    with pytest.raises(InputError, match=rf"cannot take `inputs.scan.size` {wrong}.*made for \d+"):
        ImageInput(kind="image", encoder=encoder, size=wrong).check_encoder("scan")
    ImageInput(kind="image", encoder=encoder, size=right).check_encoder("scan")
