import copy

import numpy as np
import pytest
import torch
from torch import nn

from fusionlens.influence import Influence

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("outputs", [1, 3])
def test_influence_on_the_gpu_equals_the_cpu(outputs):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(20, 32), nn.Tanh(), nn.Linear(32, outputs))
    x, y = torch.randn(600, 20), torch.randint(max(2, outputs), (600,))
    cpu, gpu = (Influence(m, x[:500], y[:500]) for m in (module, copy.deepcopy(module).cuda()))
    for query in (
        lambda influence: influence.scores(x[500:], y[500:]),
        lambda influence: influence.anchors(x[500:], y[500:]).influence,
        lambda influence: influence.counterfactual(x[500:501], y[500:501], rows=[0, 1]),
    ):
        expected = query(cpu)
        np.testing.assert_allclose(query(gpu), expected, atol=1e-3 * np.abs(expected).max())
