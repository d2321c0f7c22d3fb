from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import fusionlens as fl
from fusionlens.by_outcome import ByOutcome, each_outcome
from fusionlens.heat_maps.first_pass import FirstPass
from fusionlens.heat_maps.stored import cohort_maps
from fusionlens.inputs.imaging.backbones import Backbone
from fusionlens.models import adopt, encode_frozen, train
from fusionlens.study.loading import amended
from tests import own_models
from tests.cohorts import toy
from tests.heat_maps.spots import hits

ROWS = np.arange(5, 46)
FROZEN = {"size": 128, "encoder": "test_resnet", "frozen": True, "pretrained": False}


def with_spots(cohort):
    """The cohort with a bright square on the scans of its cases, and where each one is."""
    rng = np.random.default_rng(0)
    side = cohort.inputs["scan"].size
    masks = np.zeros((len(cohort), side, side), bool)
    for mask, (top, left) in zip(masks, rng.integers(side - side // 4, size=(len(cohort), 2)), strict=True):
        mask[top : top + side // 4, left : left + side // 4] = True
    pixels = rng.normal(80, 10, masks.shape) + 120 * masks * cohort.table["label"].to_numpy()[:, None, None]
    return replace(cohort, pixels={"scan": pixels[:, None].clip(0, 255).astype(np.uint8)}), masks


def mapped(model, cohort, rows=ROWS, **options):
    """The maps of `rows`, once they are seen to add up to the Shapley values, and to be empty for absent scans."""
    encoded = model.encode(cohort)
    head = model.audited_head(encoded)
    maps = cohort_maps(model, head, cohort, encoded, rows, **options).by_input["scan"].maps
    absent = encoded.missing[rows, 1]
    values = fl.shapley(head, encoded.features[rows], missing=encoded.missing[rows]).values["scan"]
    np.testing.assert_allclose(maps.sum((1, 2))[~absent], values[~absent], atol=1e-5)
    assert not maps[absent].any()
    return maps


@pytest.fixture(scope="module")
def trained():
    cohort, study = toy(300, gaps=0.1, inputs={"scan": {"size": 32}})
    cohort, masks = with_spots(cohort)
    return train(cohort, study), cohort, masks


def test_a_trained_encoder_points_at_the_planted_square_and_a_random_one_does_not(trained):
    model, cohort, masks = trained
    rows = np.flatnonzero((cohort.table["label"] == 1) & (cohort.table["split"] != "train") & ~cohort.missing[:, 1])
    assert hits(mapped(model, cohort, rows), masks[rows]).mean() >= 0.9

    random_hits = []
    for seed in range(6):
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            untrained = model.trained(model.build(), model.history)
        random_hits.append(hits(mapped(untrained, cohort, rows), masks[rows]).mean())
    assert np.mean(random_hits) < 0.4


def test_maps_take_the_size_and_the_contributions_that_a_card_has(trained):
    model, cohort, _ = trained
    full, small = mapped(model, cohort), mapped(model, cohort, side=8)
    np.testing.assert_allclose(full.reshape(-1, 8, 4, 8, 4).sum((2, 4)), small, atol=1e-6)

    encoded = model.encode(cohort)
    rows = np.flatnonzero(~cohort.missing[:, 1])[:2]
    given = pd.DataFrame({"scan": [0.3, -0.01]}, index=rows)
    found = cohort_maps(model, model.audited_head(encoded), cohort, encoded, rows, contributions=given)
    np.testing.assert_allclose(found.by_input["scan"].contributions, [0.3, -0.01], atol=1e-6)


def test_new_patients_without_the_image_column(trained):
    model, cohort, _ = trained
    lacking = replace(cohort, table=cohort.table.drop(columns="scan"), inputs={"age": cohort.inputs["age"]}, pixels={})
    head = model.audited_head(model.encode(cohort))
    found = cohort_maps(model, head, lacking, model.encode(lacking), ROWS, first_pass=FirstPass.of(model, lacking))
    assert not found.by_input["scan"].maps.any()


def test_a_frozen_encoder_s_first_pass_gives_the_same_maps_with_no_second(monkeypatch):
    cohort, study = toy(60, classes=3, gaps=0.1, inputs={"scan": FROZEN}, training={"max_epochs": 1})
    model = train(cohort, study)
    expected = mapped(model, cohort)

    first_pass = FirstPass.of(model, cohort)
    encoded = model.encode(cohort)
    monkeypatch.setattr(Backbone, "forward", lambda *_: pytest.fail("The encoder ran again."))
    np.testing.assert_array_equal(model.encode(cohort, first_pass.frozen).z, encoded.z)
    found = cohort_maps(model, model.audited_head(encoded), cohort, encoded, ROWS, first_pass=first_pass)
    np.testing.assert_allclose(found.by_input["scan"].maps, expected, atol=1e-3 * np.ptp(expected))


@pytest.mark.parametrize("deferred", [False, True])
def test_several_outcomes_share_one_pass_and_each_has_its_own_model_s_maps(deferred, monkeypatch):
    cohort, study = toy(40, inputs={"scan": FROZEN}, training={"max_epochs": 1})
    frozen = encode_frozen(cohort.pixels, cohort.inputs)
    models = ByOutcome(
        {name: train(cohort, amended(study, {"seed": seed}), frozen=frozen) for seed, name in enumerate("ab")}
    )
    rows = np.arange(10)

    def maps_of(model, first_pass=None):
        encoded = model.encode(cohort, frozen)
        return (
            cohort_maps(model, model.audited_head(encoded), cohort, encoded, rows, first_pass=first_pass)
            .by_input["scan"]
            .maps
        )

    alone = each_outcome(maps_of, models)
    first_pass = FirstPass.deferred(models) if deferred else FirstPass.of(models, cohort)
    forward, pictures = Backbone.forward, []
    monkeypatch.setattr(Backbone, "forward", lambda self, pixels: pictures.extend(pixels) or forward(self, pixels))
    together = each_outcome(maps_of, models, first_pass)

    assert len(pictures) == (len(rows) if deferred else 0)
    assert not np.allclose(alone["a"], alone["b"], atol=1e-2 * np.ptp(alone["a"]))
    for name, maps in alone.items():
        np.testing.assert_allclose(together[name], maps, atol=1e-3 * np.ptp(maps))


@pytest.mark.parametrize(("factory", "arguments"), [("ScanNet", {"hidden": 4}), ("FilmNet", {"branches": True})])
def test_a_study_s_own_model_has_the_maps_that_split_model_gives(factory, arguments, tmp_path):
    cohort, study = toy(60)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        net = getattr(own_models, factory)(**arguments).eval()
    torch.save(net.state_dict(), tmp_path / "net.pt")
    settings = {
        "factory": f"tests.own_models:{factory}",
        "arguments": arguments,
        "weights": tmp_path / "net.pt",
        "output": "logits",
        "preprocessing": {"age": {"mean": 50, "std": 10}, "sex": {"levels": ["M", "F"]}},
        "forward": {"image": "scan", "tabular": ["sex", "age"]},
    }
    model = adopt(cohort, amended(study, {"data": {"split": "split"}, "model": settings}))
    maps = mapped(model, cohort)

    table = cohort.table.iloc[ROWS]
    tabular = np.column_stack([table["sex"] == "M", table["sex"] == "F", (table["age"] - 50) / 10])
    loader = [(torch.tensor(cohort.pixels["scan"][ROWS]) / 255, torch.tensor(tabular).float())]
    expected = fl.split_model(net, loader=loader, output="logits").heat_maps(loader, "image").maps
    assert min(np.corrcoef(one.ravel(), other.ravel())[0, 1] for one, other in zip(maps, expected, strict=True)) > 0.99
