import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from fusionlens.models.stages import Stage, Tap, branch_stage, middle_stage, probe


class TwoViews(nn.Module):
    """One encoder for two pictures, and a layer that mixes in a number."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(*(nn.Conv2d(1 if layer == 0 else 3, 3, 3, 2, 1) for layer in range(4)))
        self.mixed = nn.Sequential(nn.Conv2d(1, 2, 1))

    def forward(self, inputs):
        views = self.encoder(inputs["front"]) + self.encoder(inputs["side"])
        return views.mean((1, 2, 3)) + self.mixed(inputs["front"] * inputs["age"][:, None, None, None]).mean((1, 2, 3))


def two_views(rows):
    return {"front": torch.rand(rows, 1, 32, 32), "side": torch.rand(rows, 1, 32, 32), "age": torch.rand(rows)}


def test_each_picture_gets_its_own_call_of_a_shared_encoder_at_an_eighth_of_its_side():
    torch.manual_seed(0)
    network, batch = TwoViews(), two_views(5)
    stages = [branch_stage(network, network, two_views(2), name) for name in ("front", "side")]
    assert stages == [Stage("encoder.2", 0), Stage("encoder.2", 1)]
    tap = Tap(network, stages[1])
    with tap.attached():
        network(batch)
    expected = functional.avg_pool2d(network.encoder[:3](batch["side"]), 2).flatten(1).detach()
    np.testing.assert_allclose(tap.take(5), expected, atol=1e-6)


def test_a_transformer_is_read_a_third_of_the_way_in_without_its_class_token():
    network = nn.Sequential(*(nn.TransformerEncoderLayer(4, 1, 4, batch_first=True) for _ in range(6))).eval()
    tokens = torch.rand(2, 5, 4)
    stages = probe(network, lambda: network(tokens))
    assert middle_stage(stages, 32) == Stage("1", 0)
    patches = network[:2](tokens)[:, 1:].transpose(1, 2).flatten(1).detach()
    np.testing.assert_allclose(stages[Stage("1", 0)].features, patches, atol=1e-5)


def test_no_hook_survives_an_error():
    network = TwoViews()
    assert branch_stage(network, lambda inputs: network({}), two_views(2), "front") is None
    with pytest.raises(KeyError), Tap(network, Stage("encoder.2", 0)).attached():
        network({})
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in network.modules())
