from dataclasses import replace

import numpy as np
import pytest
import torch

import fusionlens as fl
from fusionlens.heat_maps.first_pass import FirstPass
from fusionlens.heat_maps.stored import cohort_maps
from fusionlens.models import train
from tests.cohorts import toy
from tests.heat_maps.spots import Fused, hits, loader_of, spotted, table

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("whole", [False, True])
def test_a_split_model_s_maps_equal_the_cpus(whole):
    pixels, masks = spotted()
    loader = loader_of(pixels, table())
    splits = [fl.split_model(model, loader=loader, whole=whole) for model in (Fused(), Fused().cuda())]
    cpu, gpu = (split.heat_maps(loader, "xray").maps for split in splits)
    np.testing.assert_allclose(gpu, cpu, atol=1e-2 * cpu.max())
    assert hits(gpu, masks)[1::2].all()


@pytest.mark.parametrize("scan", [{}, {"encoder": "resnet18", "pretrained": False, "frozen": True, "size": 128}])
def test_a_stored_model_s_maps_equal_the_cpus(scan):
    cohort, study = toy(60, gaps=0.1, inputs={"scan": scan})
    on_cpu = train(cohort, study)
    maps = []
    for model in (on_cpu, replace(on_cpu, accelerator="cuda")):
        first_pass = FirstPass.of(model, cohort)
        encoded = model.encode(cohort, first_pass.frozen)
        found = cohort_maps(model, model.audited_head(encoded), cohort, encoded, np.arange(30), first_pass=first_pass)
        maps.append(found.by_input["scan"].maps)
    np.testing.assert_allclose(maps[1], maps[0], atol=2e-2 * np.abs(maps[0]).max())
