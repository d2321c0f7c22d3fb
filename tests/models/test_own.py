import shutil
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from fusionlens.models import AdoptedModel, Model, adopt, model_files
from fusionlens.storage import records
from fusionlens.study.loading import amended
from tests import own_models
from tests.cohorts import toy

PREPROCESSING = {"scan": {"mean": 0.4, "std": 0.2}, "age": {"mean": 50, "std": 10}, "sex": {"levels": ["M", "F"]}}


@pytest.fixture
def net():
    return own_models.ScanNet(4).eval()


@pytest.fixture
def study_with(net, tmp_path):
    torch.save(net.state_dict(), tmp_path / "net.pt")
    model = {
        "factory": "tests.own_models:ScanNet",
        "arguments": {"hidden": 4},
        "weights": tmp_path / "net.pt",
        "preprocessing": PREPROCESSING,
        "forward": {"image": "scan", "tabular": ["sex", "age"]},
        "threshold": 0.3,
    }
    study = amended(toy(10)[1], {"data": {"split": "split"}, "model": model})
    return lambda **changes: amended(study, {"model": changes})


def tensors(cohort):
    image = (torch.tensor(cohort.pixels["scan"]) / 255 - 0.4) / 0.2
    return (
        image,
        (torch.tensor(cohort.table["age"].to_numpy()).float() - 50) / 10,
        torch.tensor(cohort.table["sex"] == "F"),
    )


def logits(model, cohort):
    z = model.encode(cohort).z
    return model.head(z).logits(z)


@pytest.mark.parametrize("kind", ["state dict", "safetensors", "lightning"])
def test_the_stored_model_gives_the_user_s_outputs(kind, net, study_with, tmp_path):
    cohort, study = toy(60)[0], study_with()
    if kind == "safetensors":
        save_file(net.state_dict(), tmp_path / "net.safetensors")
        study = study_with(weights=tmp_path / "net.safetensors")
    elif kind == "lightning":
        state = {f"net.{key}": value for key, value in net.state_dict().items()} | {"loss.weight": torch.ones(2)}
        torch.save({"state_dict": state, "hyper_parameters": {"hidden": 4, "lr": 0.1}}, tmp_path / "net.pt")
        study = study_with(arguments=None)
    records.save(adopt(cohort, study), tmp_path / "stored")
    (tmp_path / "net.pt").unlink()
    model, (image, age, female) = records.load(Model, tmp_path / "stored"), tensors(cohort)
    wanted = net(image, torch.column_stack([~female, female, age])).detach()
    np.testing.assert_allclose(logits(model, cohort), wanted, atol=1e-5)
    head = model.head(model.encode(cohort).z)
    assert (head.layout.names, head.layout.widths, head.threshold) == (("age", "scan", "sex"), (1, 3, 2), 0.3)


def test_category_codes_and_flat_numbers(study_with, tmp_path):
    cohort, net = toy(60)[0], own_models.CodeNet()
    torch.save(net.state_dict(), tmp_path / "net.pt")
    prepared = {"age": {"flat": True}, "sex": {"encoding": "code"}}
    study = study_with(factory="tests.own_models:CodeNet", arguments=None, forward=None, preprocessing=prepared)
    image, age, female = tensors(cohort)
    wanted = net(image, age, female.long()).detach().diff()
    np.testing.assert_allclose(logits(adopt(cohort, study), cohort), wanted, atol=1e-5)


def test_the_output_its_finding_and_its_scale_are_chosen_or_refused(study_with, tmp_path):
    cohort, net = toy(100)[0], own_models.FindingsNet(4).eval()
    torch.save(net.state_dict(), tmp_path / "net.pt")
    settings = {"factory": "tests.own_models:FindingsNet", "select": 1}
    for more, cause in [({"target": 2}, "ends in a sigmoid"), ({"output": "probabilities"}, "`target`")]:
        with pytest.raises(ValueError, match=cause):
            adopt(cohort, study_with(**settings, **more))
    records.save(adopt(cohort, study_with(**settings, target=2, output="probabilities")), tmp_path / "stored")
    image, age, female = tensors(cohort)
    wanted = net(image, torch.column_stack([~female, female, age]))[1][:, 2:].detach().logit()
    np.testing.assert_allclose(logits(records.load(Model, tmp_path / "stored"), cohort), wanted, atol=1e-5)


def test_a_model_of_format_1_is_still_read_by_its_first_output(study_with, tmp_path):
    cohort, net = toy(100)[0], own_models.TwinNet(4).eval()
    torch.save(net.state_dict(), tmp_path / "net.pt")
    with pytest.raises(ValueError, match="Say with `select`"):
        adopt(cohort, study_with(factory="tests.own_models:TwinNet"))
    model = adopt(cohort, study_with(factory="tests.own_models:TwinNet", select=0))
    own = model.own.model_dump(exclude={"select", "target"})
    migrated = AdoptedModel.from_format_1({"own": own, "preprocessing": {}})
    old = replace(model, own=type(model.own)(**migrated["own"]))
    np.testing.assert_array_equal(logits(old, cohort), logits(model, cohort))


def test_absent_inputs_take_the_training_mean_or_the_model_s_own_mark(study_with):
    cohort = toy(120, gaps=0.2)[0]
    cohort.table.loc[cohort.rows_of("test")[0], "sex"] = "other"
    model = adopt(cohort, study_with(preprocessing={"age": {"absent": -10}}))
    features, train = model.encode(cohort), (cohort.table["split"] == "train").to_numpy()
    age, scan, sex = features.missing.T
    assert sex[cohort.rows_of("test")[0]] and features.table["problem"].str.contains("never saw").sum() == 1
    np.testing.assert_allclose(features.z[age, 0], -6)
    np.testing.assert_allclose(features.z[scan, 1:4] - features.z[train & ~scan, 1:4].mean(0), 0, atol=1e-6)
    assert (features.z[sex, 4:] == [1, 0]).all()


def test_a_change_to_the_model_s_code_is_noticed(study_with, tmp_path):
    file = shutil.copy(own_models.__file__, tmp_path / "nets.py")
    cohort = toy(60)[0]
    model = adopt(cohort, study_with(factory=f"{file}:ScanNet"))
    file.write_text(file.read_text().replace("self.cnn(image)", "self.cnn(-image)"))
    with pytest.raises(ValueError, match="has changed"):
        replace(model).encode(cohort)


def test_the_code_that_a_model_imports_from_beside_it_is_watched(study_with, tmp_path):
    (tmp_path / "blocks").mkdir()
    sources = {"nets.py": "import torch, layers", "layers.py": "from blocks.stem import Stem", "blocks/stem.py": ""}
    for name, source in (sources | {"unrelated.py": ""}).items():
        (tmp_path / name).write_text(source)
    watched = model_files(study_with(factory=f"{tmp_path}/nets.py:Net"))
    assert set(watched) == {tmp_path / name for name in ("net.pt", *sources)}
    assert Path(own_models.__file__).with_name("cohorts.py") in model_files(study_with())  # of the same package


def test_a_model_is_not_audited_without_the_split_that_it_was_trained_on(study_with):
    with pytest.raises(ValueError, match="which patients that model was trained on"):
        adopt(toy(60)[0], amended(study_with(), {"data": {"split": None}}))


def test_pickled_objects_are_not_loaded(study_with, tmp_path):
    torch.save({"state_dict": {}, "options": Namespace()}, tmp_path / "net.pt")
    with pytest.raises(ValueError, match="holds Python objects"):
        adopt(toy(60)[0], study_with())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"weights": "nowhere.pt"}, "does not exist"),
        ({"factory": "tests.own_models:Other"}, "cannot be imported"),
        ({"factory": "nowhere.py:Net"}, "cannot be imported"),
        ({"arguments": {"hidden": 5}}, "do not fit"),
        ({"arguments": {"width": 5}}, "model.arguments"),
        ({"forward": None}, "Check `model.forward`"),
        ({"forward": {"tabular": "age"}}, "each input once"),
        ({"preprocessing": {"sex": None}}, "must list `levels`"),
        ({"preprocessing": {"sex": {"levels": ["male", "female"]}}}, "such as 'M'"),
        ({"preprocessing": {"scan": {"mean": [0.4, 0.4, 0.4]}}}, "each of its 1"),
        ({"preprocessing": {"scan": {"cut": "top"}}}, "`cut` under .* does not work.*'cnn'"),
        ({"preprocessing": {"weight": {}}}, "'weight', which is not an input"),
    ],
)
def test_wrong_settings_are_refused_with_the_cause(study_with, change, cause):
    with pytest.raises(ValueError, match=cause):
        adopt(toy(60)[0], study_with(**change))
