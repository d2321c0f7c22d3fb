import numpy as np
import pytest
import torch
from torch import nn

import fusionlens as fl
from fusionlens.errors import InputError
from tests.heads import normal

Z = normal(20, 2)
INPUTS = {"a": 1, "b": 1}
WEIGHTS = torch.tensor([3.0, 1.0])
with torch.inference_mode():
    INFERENCE_WEIGHTS = WEIGHTS.clone()


class Head(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, z):
        return self.body(z)


class WithoutBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, z):
        return z @ WEIGHTS


NOT_DIFFERENTIABLE = {
    "detaches its output": lambda z: (z @ WEIGHTS).detach(),
    "detaches its input": lambda z: z.detach() @ WEIGHTS.clone().requires_grad_(),
    "leaves PyTorch": lambda z: torch.from_numpy(z.numpy() @ WEIGHTS.numpy()),
    "has no backward": WithoutBackward.apply,
    "has no derivative": lambda z: z @ WEIGHTS + torch.heaviside(z[:, 0] - 99, z[:, 0]),
    "writes to out": lambda z: torch.mv(z, WEIGHTS, out=torch.empty(len(z))),
    "overwrites a result": lambda z: (z @ WEIGHTS).exp().log_(),
    "holds inference tensors": lambda z: z @ INFERENCE_WEIGHTS,
}


@pytest.mark.parametrize("kind", NOT_DIFFERENTIABLE)
def test_a_head_that_autograd_cannot_follow_gets_central_differences(kind):
    head = fl.FusionHead(Head(NOT_DIFFERENTIABLE[kind]), INPUTS, Z)
    evaluator = head.evaluator()
    assert evaluator.slopes(evaluator.tensor(Z), lambda logits, _: logits[:, 0]) is None
    np.testing.assert_allclose(fl.importance(head, Z, method="gradient").table["share"], [0.75, 0.25], atol=0.01)


@pytest.mark.parametrize("fault", [torch.cuda.OutOfMemoryError("out of memory"), RuntimeError("shapes do not match")])
def test_any_other_error_while_taking_gradients_surfaces(fault):
    def body(z):
        if z.requires_grad:
            raise fault
        return z @ WEIGHTS

    with pytest.raises(RuntimeError) as raised:
        fl.importance(fl.FusionHead(Head(body), INPUTS, Z), Z, method="gradient")
    assert raised.value is fault


@pytest.mark.parametrize("fault", [MemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory")])
def test_running_out_of_memory_is_not_blamed_on_the_inputs_widths(fault):
    def body(z):
        raise fault

    with pytest.raises(type(fault)) as raised:
        fl.FusionHead(body, INPUTS, Z)
    assert raised.value is fault


def test_a_head_on_mps_is_refused_also_when_it_is_moved_there_later(monkeypatch):
    module = nn.Linear(2, 1)
    head = fl.FusionHead(module, INPUTS, Z)
    on_mps = (torch.device("mps"), torch.float32)
    monkeypatch.setattr("fusionlens.head.network.placement", lambda modules: on_mps if modules else None)
    for use in (
        lambda: fl.shapley(head, Z),
        lambda: fl.FusionHead(module, INPUTS, Z),
        lambda: fl.FusionHead(lambda z: module(z), INPUTS, Z),
    ):
        with pytest.raises(InputError, match=r"^The head is on an MPS device"):
            use()
