from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fusionlens.cohort import SourceRows
from fusionlens.cohort.assembly import check_rows
from fusionlens.errors import InputError
from fusionlens.simulation import known_importance
from fusionlens.storage import records
from fusionlens.study.loading import amended, load_study


def study_with(source=None, **data):
    return load_study("synthetic", {"source": source, "data": data})


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    return known_importance.draw(study_with(), tmp_path_factory.mktemp("work"))


def test_default_problem_is_a_valid_storable_index(drawn, tmp_path):
    records.save(check_rows(drawn.index(7)), tmp_path)
    index = records.load(SourceRows, tmp_path)
    assert index.simulated
    assert index.arrays["image_2"].shape == (10_000, 1, 28, 28)
    assert index.truth == pytest.approx(dict.fromkeys(known_importance.INPUTS, 0.25))


def test_features_have_unit_spread_and_only_one_table_is_correlated(drawn):
    z = drawn.rows.z
    np.testing.assert_allclose(z.std(0), 1, atol=0.04)
    np.testing.assert_allclose(z.mean(0), 4, atol=0.06)
    np.testing.assert_allclose(np.corrcoef(z[:, 2].T), np.eye(10), atol=0.04)
    np.testing.assert_allclose(np.diag(np.corrcoef(z[:, 3].T), 1), 0.5, atol=0.04)
    assert min(drawn.simulation.teacher_accuracy) > 0.8


@pytest.mark.parametrize("problem", known_importance.PROBLEMS)
def test_fresh_labels_are_balanced_a_little_noisy_and_follow_the_true_risk(drawn, problem):
    fresh = drawn.fresh(3000)
    labels, risk = fresh.index(problem).table["label"], fresh.risk(problem)
    assert labels.mean() == pytest.approx(0.5, abs=0.04)
    wrong = ((risk > 0.5) != labels).mean()
    assert 0.005 < wrong < 0.04
    assert wrong == pytest.approx(np.minimum(risk, 1 - risk).mean(), abs=0.007)


def test_a_row_is_the_same_whatever_range_is_asked_for(drawn, tmp_path):
    part = known_importance.index(study_with(rows=333, first_row=9_900), tmp_path)
    whole, later = drawn.index(7), drawn.fresh(233).index(7)
    labelled = pd.concat([whole.table[9_900:], later.table], ignore_index=True)
    pd.testing.assert_frame_equal(*(table.drop(columns=["image_1", "image_2"]) for table in (part.table, labelled)))
    expected = np.concatenate([whole.arrays["image_1"][9_900:], later.arrays["image_1"]])
    np.testing.assert_array_equal(part.arrays["image_1"], expected)
    assert labelled["id"].is_unique


def test_a_backbone_gets_its_size_and_a_left_out_input_voids_the_truth(drawn):
    study = amended(drawn.study, {"inputs": {"image_1": {"size": 32, "channels": 3}, "image_2": None}})
    index = replace(drawn, study=study).fresh(5).index(7)
    assert {name: array.shape for name, array in index.arrays.items()} == {"image_1": (5, 3, 32, 32)}
    assert index.truth == {}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": {"problem": 11}}, "problem"),
        ({"data": {"rows": 10**7}}, "rows"),
        ({"inputs": {"age": {"kind": "number"}}}, "no input 'age'"),
        ({"inputs": {"correlated": {"columns": ["a"]}}}, "10 `columns`"),
        ({"inputs": {"image_1": {"size": 1024}}}, "GB"),
    ],
)
def test_wrong_settings_are_named(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        known_importance.index(load_study("synthetic", changes), tmp_path)


def test_phantoms_never_stand_in_for_a_named_folder(tmp_path):
    with pytest.raises(InputError, match=r"organamnist\.npz"):
        known_importance.index(study_with(tmp_path), tmp_path)


def test_real_scans_are_used_once_and_run_out_clearly(real_data, tmp_path):
    drawn = known_importance.draw(study_with(real_data / "organamnist", rows=26_000), tmp_path)
    assert len({image.tobytes() for view in drawn.rows.images for image in view}) == 52_000
    assert "two disjoint halves" in drawn.index(1).notes[1]
    with pytest.raises(InputError, match="distinct images"):
        drawn.fresh(1_000)


@pytest.mark.parametrize("labelled", [False, True])
def test_a_table_of_patients_is_read_in_place_of_the_simulation(drawn, tmp_path, labelled):
    study = amended(study_with(tmp_path), {"inputs": {"image_1": None, "image_2": None}})
    rows = replace(drawn, study=study).fresh(20).index(7).table
    rows.rename(columns=lambda name: name.split(".")[-1]).to_csv(tmp_path / "today.csv", index=False)
    index = known_importance.index(study, tmp_path, labelled=labelled)
    np.testing.assert_allclose(index.table["correlated.b3"], rows["correlated.b3"])
    assert index.classes == ("low", "high")
    assert list(known_importance.files(study)) == [tmp_path / "today.csv"]
