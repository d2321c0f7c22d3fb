from dataclasses import replace

import numpy as np
import pytest

from fusionlens.auditing.heat_map_chapter import heat_map_chapters, means_of
from fusionlens.errors import InputError
from fusionlens.head import CheckedSample
from fusionlens.heat_maps import HeatMaps
from fusionlens.heat_maps.cohort_means import cohort_means
from fusionlens.models import train
from fusionlens.report import Picture, Text
from fusionlens.storage import records
from tests.cohorts import toy

CLASSES = ("well", "ill")


def judged(y, patients=None):
    patients = np.arange(len(y)) if patients is None else patients
    return CheckedSample(np.zeros((len(y), 1)), y, patients, np.zeros((len(y), 1), bool))


def maps_with_a_corner(y, points=0.2):
    """Noise, and for the ill so much in the top right corner."""
    rng = np.random.default_rng(0)
    maps = rng.normal(0, 1e-4, (len(y), 64, 64))
    maps[y == 1, :8, -8:] += points / 64
    return HeatMaps(maps.astype(np.float32), np.ones(len(y), int), "xray", rng.random((len(y), 32, 32)), y)


def test_a_planted_corner_is_found_and_measured():
    y = np.arange(60) % 2
    (chapter,) = heat_map_chapters(means_of(maps_with_a_corner(y), judged(y)), CLASSES)
    assert chapter.findings[0].text.endswith("strongest at the picture's top right.")
    ill = chapter.summary["heat_maps"]["xray"]["ill"]
    assert ill["edge_low"] < 0.2 < ill["edge_high"] and ill["contribution"] == pytest.approx(0.2, abs=0.005)
    assert any(isinstance(block, Picture) for block in chapter.blocks)


def test_no_place_is_named_in_noise():
    y = np.arange(60) % 2
    (chapter,) = heat_map_chapters(means_of(maps_with_a_corner(y, points=0), judged(y)), CLASSES)
    assert chapter.findings[0].text.endswith("no clear difference.")


def test_an_outcome_of_ten_patients_leaves_no_trace_however_many_rows_they_have():
    y = np.repeat([0, 1], 30)
    rows = judged(y, np.concatenate([np.arange(30), 30 + np.arange(30) % 10]))
    found = maps_with_a_corner(y)
    means = means_of(found, rows).by_input["xray"]
    assert means.table["label"].tolist() == [0]
    np.testing.assert_allclose(means.picture, found.pictures[:30].mean(0))
    np.testing.assert_allclose(means.maps[0], found.maps[:30].mean(0).reshape(32, 2, 32, 2).sum((1, 3)), atol=1e-8)

    (chapter,) = heat_map_chapters(means_of(found, judged(y, np.arange(60) // 3)), CLASSES)
    assert chapter.blocks == [Text("There is no mean map of xray, as every outcome has fewer than 11 patients.")]


def test_maps_of_other_rows_are_refused():
    y = np.arange(60) % 2
    for rows in (judged(y[::-1]), judged(y[:30])):
        with pytest.raises(InputError, match="not those of the rows that are judged"):
            means_of(maps_with_a_corner(y), rows)


def test_a_study_s_means_never_read_a_training_patient_and_can_be_stored(tmp_path):
    cohort, study = toy(200, classes=3, gaps=0.1, training={"max_epochs": 1})
    model = train(cohort, study)
    encoded = model.encode(cohort)
    means = cohort_means(model, cohort, encoded, seed=0)
    pixels = cohort.pixels["scan"].copy()
    pixels[cohort.rows_of("train")] = 255
    records.save(cohort_means(model, replace(cohort, pixels={"scan": pixels}), encoded, seed=0), tmp_path / "means")
    stored = records.load(type(means), tmp_path / "means")

    np.testing.assert_array_equal(stored.by_input["scan"].maps, means.by_input["scan"].maps)
    np.testing.assert_array_equal(stored.by_input["scan"].picture, means.by_input["scan"].picture)
    assert list(heat_map_chapters(stored, cohort.classes)[0].summary["heat_maps"]["scan"]) == ["a", "b", "c"]
