import copy

import numpy as np
import pytest
import torch
from torch import nn

import fusionlens as fl
from fusionlens.attribution import METHODS
from tests.heads import Opaque, mlp, normal

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

INPUTS = {"a": 10, "b": 5, "c": 1}
Z = normal(300, 16)


@pytest.mark.parametrize("wrap", [lambda net: net, Opaque, lambda net: lambda z: net(z)])
@pytest.mark.parametrize("outputs", [1, 3])
def test_both_paths_run_on_the_head_s_device_and_agree_with_the_cpu(wrap, outputs):
    net = mlp(16, outputs, gain=20)
    cpu, gpu = (fl.FusionHead(wrap(module), INPUTS, Z) for module in (net, copy.deepcopy(net).cuda()))
    assert gpu.evaluator().plain(gpu.network.tensor(Z)).is_cuda
    y = cpu.logits(Z)[:, 0] > np.median(cpu.logits(Z)[:, 0])
    for method in METHODS:
        for by in ("input", "column"):
            one, other = (fl.importance(head, Z, y, method=method, by=by, repeats=3).table for head in (cpu, gpu))
            np.testing.assert_allclose(one["share"], other["share"], atol=2e-3)
    for by in ("input", "column"):
        one, other = (fl.shapley(head, Z[:4], by=by, tolerance=0.2, interactions=True) for head in (cpu, gpu))
        np.testing.assert_allclose(one.values, other.values, atol=1e-3)
        np.testing.assert_allclose(one.interactions, other.interactions, atol=1e-3)
    np.testing.assert_allclose(*(head.logits_without(Z, np.tri(3, dtype=bool)) for head in (cpu, gpu)), atol=1e-4)


def test_a_model_on_the_gpu_is_split_from_batches_on_the_cpu():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.branch, self.top = mlp(15, 4), mlp(5)

        def forward(self, scan, age):
            return self.top(torch.cat([self.branch(scan), age], 1))

    batch = torch.tensor(Z).split([15, 1], 1)
    head, z = fl.split_model(Net().cuda(), loader=[batch])
    assert head.network.device.type == "cuda"
    np.testing.assert_allclose(head.logits(z), Net()(*batch).detach(), atol=1e-4)
