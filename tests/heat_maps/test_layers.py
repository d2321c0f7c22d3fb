"""The layers that are found in other libraries' networks, against what their sources say."""

import pytest
import torch

from fusionlens.head.splitting.recording import Recording
from fusionlens.heat_maps.layers import find_layers
from fusionlens.heat_maps.taps import Taps

SIDE = 32
VIT = {"img_size": SIDE, "embed_dim": 8, "depth": 3, "num_heads": 2, "patch_size": 8}
HUGGING_VIT = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": SIDE, "patch_size": 8}
SWIN = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2]}


def timm(name, **options):
    return pytest.importorskip("timm").create_model(name, num_classes=0, **options).eval()


def hugging_face(name, **options):
    library = pytest.importorskip("transformers")
    model = getattr(library, f"{name}Model")(getattr(library, f"{name}Config")(**options)).eval()
    return lambda pixels: model(pixels).pooler_output


def torchvision(name, *arguments, **options):
    model = getattr(pytest.importorskip("torchvision.models"), name)(*arguments, **options).eval()
    if hasattr(model, "heads"):  # which start as zeros
        model.heads = torch.nn.Identity()
    return model


def monai_densenet():
    nets = pytest.importorskip("monai.networks.nets")
    return nets.DenseNet(2, 3, 4, init_features=4, growth_rate=2, block_config=(1, 1)).eval()


# Each with the form of its positions, the tokens before them, and whether nothing costly follows.
NETWORKS = {
    "timm ResNet, whose last stages are too coarse": (lambda: timm("test_resnet"), "planes", 0, False),
    "timm ViT with registers": (lambda: timm("vit_tiny_patch16_224", reg_tokens=4, **VIT), "tokens", 5, False),
    "timm Swin": (lambda: timm("swin_tiny_patch4_window7_224", img_size=SIDE, **SWIN), "vectors", 0, True),
    "torchvision ViT": (lambda: torchvision("VisionTransformer", SIDE, 8, 2, 2, 8, 8), "tokens", 1, False),
    "torchvision Swin": (
        lambda: torchvision("SwinTransformer", [4, 4], window_size=[3, 3], **SWIN),
        "vectors",
        0,
        True,
    ),
    "Hugging Face ViT": (lambda: hugging_face("ViT", attn_implementation="eager", **HUGGING_VIT), "tokens", 1, False),
    "Hugging Face DINOv2": (lambda: hugging_face("Dinov2", **HUGGING_VIT), "tokens", 1, False),
    "Hugging Face Swin": (lambda: hugging_face("Swin", image_size=SIDE, window_size=4, **SWIN), "tokens", 0, True),
    "MONAI DenseNet": (monai_densenet, "planes", 0, True),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_the_last_layer_with_positions_is_found_and_has_a_gradient(name):
    build, form, first_token, is_pooled = NETWORKS[name]
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network, pixels = build(), torch.randn(5, 3, SIDE, SIDE)
    probe = pixels[:2].clone()
    with torch.no_grad(), Recording({"xray": probe}) as recording:
        features = network(probe)
    layers = find_layers(recording, recording.given["xray"], (SIDE, SIDE), recording.nodes_in(features))
    assert {(grid.form, grid.shape, grid.first_token) for grid in layers.grids.values()} == {
        (form, (4, 4), first_token)
    }
    assert layers.is_pooled == is_pooled

    with torch.no_grad(), Taps(layers) as taps:
        tapped = network(pixels)
    assert torch.allclose(tapped[:2], features, atol=1e-5)
    evidence = taps.evidence(tapped, torch.eye(features.shape[1])[[0] * 5])
    assert all((values != 0).mean() > 0.9 for values in evidence.cells.values())
