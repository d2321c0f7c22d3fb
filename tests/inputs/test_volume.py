"""`kind: volume`, from a table to a served model."""

import shutil
from base64 import b64encode

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from fusionlens.errors import InputError
from fusionlens.inputs.volume import VolumeInput
from fusionlens.models import adopt, train
from fusionlens.retraining.material import material_of
from fusionlens.scoring.cards import Cards
from fusionlens.scoring.serving import answer
from fusionlens.simulation.stand_ins.mri_files import Grid
from fusionlens.sources import table as table_source
from fusionlens.storage.fingerprints import listing
from tests.inputs.scans.exports import body, ct_slices, nifti_of, saved
from tests.inputs.studies import cohort_of, new_patients, stored_and_served, study_of, with_cases

GRID = Grid((10, 16, 16), (10, 6.25, 6.25))
SCAN = {"kind": "volume", "path": "scans/{id}", "size": 16, "slices": 5, "encoder": "small_cnn", "frozen": True}


def write_scans(folder, count):
    """The sick have a bright spot, anywhere. The first five cases are DICOM series, and the rest NIfTI files."""
    rng = np.random.default_rng(0)
    table = with_cases(pd.DataFrame({"label": np.arange(count) % 2}))
    for row, (name, label) in enumerate(zip(table["id"], table["label"], strict=True)):
        values = body(GRID, rng.uniform(-20, 20, 3), 1000 * label) + rng.integers(80, size=GRID.shape)
        saved(ct_slices(values, GRID) if row < 5 else [], folder / "scans" / name)
        if row >= 5:
            nibabel.save(nifti_of(values, GRID), folder / "scans" / name / "ct.nii")
    return table


def test_volumes_are_trained_on_scored_shown_and_served(tmp_path):
    table = write_scans(tmp_path, 120)
    study = study_of(tmp_path, {"ct": SCAN})
    cohort = cohort_of(study, table)
    model = train(cohort, study)
    audit, scorer = stored_and_served(study, cohort, model)

    next((tmp_path / "scans/case-3").iterdir()).write_bytes(b"")
    nibabel.save(nifti_of(-body(GRID) - 1000, GRID), tmp_path / "scans/case-6/ct.nii")
    new = new_patients(study, model, table.iloc[[4, 9, 3, 6]])
    scores = scorer.score(new)
    assert scores["model_output"][0] < 0.5 < scores["model_output"][1]
    assert scores["problem"].tolist() == ["", "", "The volume of 'ct' cannot be read: a DICOM file is damaged.", ""]
    assert scores["out_of_range_inputs"].tolist() == ["", "", "", "ct"]

    cards = Cards.of(audit, new, model.encode(new), scores)
    assert sum(bool(cards.pictures["ct"][place]) for place in range(4)) == 3
    assert "no heat map of ct" in cards.maps.note

    sent = [
        [b64encode(file.read_bytes()).decode() for file in (tmp_path / "scans" / name).iterdir()]
        for name in new.table["id"][:2]
    ]
    served = answer(scorer, pd.DataFrame({"ct": [sent[0], sent[1][0], None]}))
    assert served["model_output"][:2].tolist() == pytest.approx(scores["model_output"][:2].tolist(), abs=1e-6)
    assert served["missing"].tolist() == ["", "", "ct"]
    with pytest.raises(InputError, match="never read as a path"):
        answer(scorer, {"ct": str(tmp_path / "scans/case-9/ct.nii")})


def test_a_changed_slice_is_news_and_a_copy_in_another_format_is_found(tmp_path):
    table = write_scans(tmp_path, 8)
    study = study_of(tmp_path, {"ct": SCAN})

    def state():
        cohort = cohort_of(study, table)
        return listing(table_source.files(study)[1:]), material_of(study, cohort)

    before = state()
    assert state() == before
    values = body(GRID) + np.random.default_rng(1).integers(80, size=GRID.shape)
    saved(ct_slices(values, GRID), tmp_path / "scans/case-0")
    assert all(new != old for new, old in zip(state(), before, strict=True))

    nibabel.save(nibabel.as_closest_canonical(nifti_of(values, GRID)), tmp_path / "scans/case-7/ct.nii")
    with pytest.raises(InputError, match="2 rows share their 'ct' volume with another patient"):
        state()
    shutil.rmtree(tmp_path / "scans/case-7")
    with pytest.raises(InputError, match="1 of the 8 volumes of 'ct' do not exist"):
        state()
    anywhere = study_of(tmp_path, {"ct": SCAN | {"path": "**/{id}", "optional": True}})
    assert cohort_of(anywhere, table).missing[:, 0].tolist() == [False] * 7 + [True]
    nibabel.save(nifti_of(body(GRID), GRID), tmp_path / "scans/case-7.nii.gz")
    assert not cohort_of(study, table).missing.any()


def test_the_encoder_pools_the_slices_that_are_not_black():
    encoder = VolumeInput(**SCAN | {"channels": 3}).build_encoder(pretrained=False).eval()
    volumes = np.random.default_rng(0).integers(65536, size=(3, 1, 5, 16, 16), dtype=np.uint16)
    volumes[1, 0, [0, 4]] = 0
    for features, volume in zip(encoder(torch.from_numpy(volumes)), volumes[:, 0], strict=True):
        by_slice = encoder.backbone(torch.from_numpy(volume[volume.any(axis=(1, 2)), None].repeat(3, 1)))
        assert torch.allclose(features, torch.cat([by_slice.mean(0), by_slice.amax(0)]), atol=1e-5)


class Solid(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch = nn.Sequential(nn.Conv3d(1, 2, 3), nn.AdaptiveMaxPool3d(1), nn.Flatten())
        self.last = nn.Linear(2, 1)

    def forward(self, ct):
        return self.last(self.branch(ct))


@pytest.mark.parametrize("form", ["module", "onnx"])
def test_an_own_model_gets_volumes_of_five_axes(tmp_path, form):
    table = write_scans(tmp_path, 30)
    network = Solid().eval()
    own = {"output": "logits", "preprocessing": {"ct": {"mean": 0.5, "std": 0.25}}}
    if form == "module":
        torch.save(network.state_dict(), tmp_path / "weights.pt")
        own |= {"factory": f"{__file__}:Solid", "weights": tmp_path / "weights.pt"}
    else:
        own["file"] = tmp_path / "model.onnx"
        axes = {"ct": {0: "rows"}}
        example = torch.zeros(2, 1, 5, 16, 16)
        torch.onnx.export(network, example, own["file"], input_names=["ct"], dynamic_axes=axes, dynamo=False)
    study = study_of(tmp_path, {"ct": {"kind": "volume", "path": "scans/{id}", "size": 16, "slices": 5}}, model=own)
    cohort = cohort_of(study, table)
    model = adopt(cohort, study)
    encoded = model.encode(cohort)
    expected = network((torch.from_numpy(cohort.pixels["ct"] / 65535).float() - 0.5) / 0.25).detach().numpy()
    head = model.audited_head(encoded)
    assert np.asarray(head.logits(encoded.features)) == pytest.approx(expected, abs=1e-4)
