import pytest

from fusionlens.errors import InputError
from fusionlens.study.loading import SHIPPED_CONF, load_study


@pytest.mark.parametrize("name", sorted(file.stem for file in SHIPPED_CONF.glob("base/studies/*.yml")))
def test_shipped_studies_load(name):
    assert load_study(name).name == name


def test_a_users_file_wins_and_overrides_are_laid_over_it(tmp_path):
    (tmp_path / "cad.yaml").write_text("data: {kind: table}\ninputs: {a: {kind: number}, b: {kind: category}}")
    study = load_study("cad", {"inputs": {"a": None}, "training": {"patience": 2}, "source": 2024}, folders=[tmp_path])
    assert (list(study.inputs), study.training.patience, study.source.name) == (["b"], 2, "2024")
    assert study.source.is_absolute()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("inputs: [", "not valid YAML"),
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
