import shutil

import pytest
from kedro.framework.project import configure_project
from kedro.io import DataCatalog

from fusionlens.errors import InputError
from fusionlens.project.config import ConfigLoader
from fusionlens.project.overrides import Overrides
from fusionlens.project.parameter_names import check_parameter_names
from fusionlens.study.loading import load_study


@pytest.fixture
def loader(tmp_path):
    def load(base="", local="", **typed):
        for environment, text in (("base", base), ("local", local)):
            (tmp_path / "conf" / environment).mkdir(parents=True, exist_ok=True)
            (tmp_path / "conf" / environment / "parameters_mine.yml").write_text(text)
        return ConfigLoader(str(tmp_path / "conf"), runtime_params=typed)

    configure_project("fusionlens")
    return load


def study_of(config):
    return DataCatalog.from_config(config["catalog"]).load("study")


def test_study_keys_keep_their_codes_beside_ordinary_parameters(loader, monkeypatch):
    monkeypatch.setenv("WARD", "north")
    local = "study: cad\nnew: 0102\ntitle: ${oc.env:WARD}\ninputs: {flow: {column: 042}}\ntraining: {patience: 2}"
    config = loader("options: {size: 0.20, seed: 3}", local, options={"seed": 4}, training={"max_epochs": 7})
    check_parameter_names(config, set())
    parameters = config["parameters"]
    assert (parameters["options"], parameters["new"]) == ({"size": 0.2, "seed": 4}, "0102")
    study = study_of(config)
    assert (study.name, study.title, study.inputs["flow"].column) == ("cad", "north", "042")
    assert (study.training.patience, study.training.max_epochs) == (2, 7)
    assert "/cad/" in config["catalog"]["importance"]["path"]


def test_a_template_for_image_paths_is_not_taken_for_a_path_of_the_catalog(kedro, tmp_path):
    from kedro.framework.project import settings

    typed = {"study": "chestxray14", "inputs": {"xray": {"path": "scans/{id}.png"}}}
    with settings.SESSION_CLASS.create(tmp_path, runtime_params=typed) as session:
        assert session.load_context().catalog.load("study").inputs["xray"].path == "scans/{id}.png"


@pytest.mark.parametrize(
    ("local", "typed", "message"),
    [
        ("trainig: {patience: 3}", {}, "trainig: no such setting.*`training`"),
        ("training.patience: 3", {}, "training.patience: no such setting"),
        ("", {"trainig": {"patience": 3}}, "trainig: no such setting"),
        ("", {"patience": 3}, "patience: no such setting"),
        ("", {"new": "today"}, "takes no `new` patients"),
        ("seed: 1\nseed: 2", {}, "'seed' is given twice"),
    ],
)
def test_a_parameter_that_would_be_ignored_is_refused(loader, local, typed, message):
    with pytest.raises(InputError, match=message):
        check_parameter_names(loader(local=local, **typed), {"study"})


@pytest.mark.parametrize("kind", ["gztar", "zip"])
def test_an_archive_of_the_configuration_is_obeyed(loader, tmp_path, kind):
    loader("study: mine\nseed: 5")
    (tmp_path / "conf/base/studies").mkdir()
    (tmp_path / "conf/base/studies/mine.yml").write_text("data: {kind: table}\ninputs: {age: {kind: number}}")
    archive = shutil.make_archive(tmp_path / "packed", kind, tmp_path, "conf")
    shutil.rmtree(tmp_path / "conf")
    study = study_of(ConfigLoader(archive))
    assert (study.name, study.seed) == ("mine", 5)


def test_a_file_that_is_no_archive_is_refused(tmp_path):
    (file := tmp_path / "conf.tar.gz").write_text("nothing")
    with pytest.raises(InputError, match="not a tar or zip archive"):
        ConfigLoader(str(file))


def test_a_stored_model_obeys_what_says_how_to_read_and_refuses_other_changes():
    study = load_study("chestxray14", {"training": {"patience": 20}})
    reading = {"data": {"decimal": ","}, "subgroups": ["sex"], "inputs": {"age": {"column": "Years"}}}
    standing = {"seed": 9, "inputs": {"later": {"kind": "number", "column": "x"}}}
    typed = reading | {"source": "/elsewhere", "training": {"patience": 20}}
    assert Overrides(standing, typed).for_other_patients(study) == reading
    for refused in ({"seed": 9}, {"inputs": {"age": None}}, {"data": {"split": "part"}}, {"network": {"hidden": [3]}}):
        with pytest.raises(InputError, match=f"not made with this `{next(iter(refused))}"):
            Overrides(typed=refused).for_other_patients(study)
