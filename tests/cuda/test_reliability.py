import pandas as pd
import pytest
import torch

import fusionlens as fl
from benchmarks.patients import INPUTS, Patients

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_a_head_on_the_gpu_gives_the_same_curves_and_losses():
    cpu, rows = Patients().head(), Patients().draw(2000, 0)
    gpu = fl.FusionHead(Patients().head().module.cuda(), INPUTS, cpu.train, categorical=["sex"])
    z, shares = torch.tensor(rows.z).cuda(), dict.fromkeys(INPUTS, 0.25)
    said = [fl.Reliability(head).fit(z, rows.y).predict(z, missing=["lab"]) for head in (cpu, gpu)]
    pd.testing.assert_frame_equal(*said, atol=2e-3)
    tables = [
        fl.missing_inputs(head, z, rows.y, shares=shares).table[["expected", "low", "high"]] for head in (cpu, gpu)
    ]
    pd.testing.assert_frame_equal(*tables, atol=1e-3)
