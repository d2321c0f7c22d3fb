import pytest

from fusionlens.errors import InputError
from fusionlens.sources.labels import Label
from fusionlens.study import Study
from fusionlens.study.loading import SHIPPED_CONF, amended, checked, load_study


@pytest.mark.parametrize("name", sorted(file.stem for file in SHIPPED_CONF.glob("base/studies/*.yml")))
def test_shipped_studies_load(name):
    assert load_study(name).name == name


def test_a_users_file_wins_and_overrides_are_laid_over_it(tmp_path):
    (tmp_path / "cad.yaml").write_text("data: {kind: table}\ninputs: {a: {kind: number}, b: {kind: category}}")
    study = load_study("cad", {"inputs": {"a": None}, "training": {"patience": 2}, "source": 2024}, folders=[tmp_path])
    assert (list(study.inputs), study.training.patience, study.source.name) == (["b"], 2, "2024")
    assert study.source.is_absolute()

    named = amended(amended(study, {"data": {"label": "died"}}), {"data": {"label": {"names": ["no", "yes"]}}})
    assert named.data.model_extra["label"] == {"column": "died", "names": ["no", "yes"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("inputs: [", "not valid YAML"),
        ("data: {kind: table}\ninputs:\n  a: {kind: number}\n  a: {kind: category}", "'a' is given twice"),
        ("", "must hold settings"),
        ("data: {kind: table}\ninputs: {a: {kind: numbr}}", "inputs.a.*numbr"),
        ("data: {kind: table}\ninputs: {label: {kind: number}}", "'label' cannot name an input"),
        ("data: {kind: table}\ninputs: {a: {kind: number}}\naudit: {costs: {b: 1}}", "'b', which is not an input"),
    ],
)
def test_a_wrong_file_is_named_with_the_cause(tmp_path, text, message):
    (tmp_path / "mine.yml").write_text(text)
    with pytest.raises(InputError, match=f"mine.yml.*{message}"):
        load_study("mine", folders=[tmp_path])


@pytest.mark.parametrize("code", ["042", "428.20", "1e3", "NO", "1:30", "2020-01-01", "0x1F", "1_000", "7", "true"])
def test_a_code_is_text_as_typed_also_once_the_study_is_stored(tmp_path, code):
    (tmp_path / "mine.yml").write_text(f"""
title: {code}
data:
  kind: table
  label:
    column: {code}
    names:
      - other
      - "{code}"
inputs:
  {code}:
    kind: category
    column: {code}
subgroups:
  - {code}
""")
    study = Study.model_validate_json(load_study("mine", folders=[tmp_path]).model_dump_json())
    label = checked(Label, study.data.model_extra["label"], "label")
    assert {study.title, study.inputs[code].column, *study.subgroups, label.column, label.names[1]} == {code}


def test_numeric_settings_and_a_models_arguments_still_get_numbers(tmp_path):
    (tmp_path / "mine.yml").write_text("""
data: {kind: table, official_split: no}
inputs:
  age: &number {kind: number, mark_absent: yes}
  weight: {<<: *number, mark_absent: off}
  ward: {kind: category}
training: {learning_rate: 1e-3, weight_decay: 0.10, max_epochs: 1e2, batch_size: 1_000}
network: {hidden: [0x10, 08]}
model:
  factory: mine.py:Mine
  weights: weights.pt
  threshold: 0.50
  arguments: {rate: 1e-3, share: 0.50, bias: no, name: "8", sizes: [1_000]}
  preprocessing: {age: {absent: -1.50}, ward: {levels: [01, 02], absent: 01}}
""")
    study = load_study("mine", folders=[tmp_path])
    training = study.training
    assert (training.learning_rate, training.weight_decay) == (0.001, 0.1)
    assert (training.max_epochs, training.batch_size, study.network.hidden) == (100, 1000, (16, 8))
    assert (study.inputs["age"].mark_absent, study.inputs["weight"].mark_absent) == (True, False)
    assert study.model.arguments == {"rate": 0.001, "share": 0.5, "bias": False, "name": "8", "sizes": [1000]}
    assert (study.model.threshold, study.model.expectation("age").absent) == (0.5, -1.5)
    assert (study.model.expectation("ward").levels, study.model.expectation("ward").absent) == (("01", "02"), "01")
    with pytest.raises(InputError, match="must say which patients"):
        study.model.require_split(study.data)


@pytest.mark.parametrize(
    "removal", [{"inputs": {"image_3": None}}, {"training": {"epochs": None}}, {"data": {"row": None}}]
)
def test_a_misspelt_removal_is_refused(removal):
    with pytest.raises(InputError, match="to remove"):
        load_study("synthetic", removal)


def test_a_setting_that_is_not_set_may_be_removed():
    unset = {"source": None, "model": None, "audit": {"costs": None}, "data": {"url": None}}
    assert load_study("synthetic", unset) == load_study("synthetic")
