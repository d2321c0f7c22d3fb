import os
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fusionlens as fl
from fusionlens.errors import InputError
from fusionlens.simulation.stand_ins import breast as stand_in
from fusionlens.simulation.stand_ins import write_stand_in
from fusionlens.sources import breast
from fusionlens.sources.breast import cache
from fusionlens.storage.fingerprints import listing
from fusionlens.study.loading import load_study
from fusionlens.workflows.ingest import build_cohort


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Six patients, the last with ambiguous phases; the third has one breast."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stand_in, "_AMBIGUOUS_EVERY", 6)
        return write_stand_in("breast", tmp_path_factory.mktemp("breast"), patients=6)


@pytest.fixture
def folder(written, tmp_path):
    return shutil.copytree(written, tmp_path / "source")


def study(folder, **data):
    return load_study("breast", {"source": folder, "data": data, "inputs": {"mip": {"size": 32}}})


def edit(folder, change):
    table = pd.read_csv(folder / "clinical.csv", dtype=str)
    change(table).to_csv(folder / "clinical.csv", index=False)


def test_each_row_gets_its_own_breast(folder, tmp_path):
    cohort = build_cohort(study(folder), tmp_path)
    rows = cohort.table.set_index("id")
    for mip in fl.sources.breast_mips(folder / "exams/00001", size=32):
        row = rows.loc[f"00001 {mip.side}"]
        assert row["max_intensity"] == mip.max_intensity
        np.testing.assert_allclose(cohort.pixels["mip"][row["mip"], 0] / 65535, mip.image, atol=1e-4)
    assert (cohort.flow[-1].removed, cohort.flow[-1].left, cohort.simulated) == (2, 9, True)
    assert "ambiguous" in cohort.flow[-1].rule
    assert "00006 left: the phases are ambiguous" in (tmp_path / "check/set-aside.txt").read_text()
    assert Image.open(tmp_path / "check/page-001.png").width > 9 * 144


def test_mixed_planes_are_reported(folder, tmp_path):
    assert "mixed planes" in " ".join(breast.index(study(folder), tmp_path).notes)
    edit(folder, lambda table: table[table["patient"] != "00003"])
    assert "mixed planes" not in " ".join(breast.index(study(folder), tmp_path).notes)


@pytest.mark.parametrize(("sagittal", "told"), [(11, "30 axial, 11 sagittal."), (10, "planes: some in planes too")])
def test_a_rare_plane_is_not_counted(sagittal, told):
    planes = pd.Series(["axial"] * 30 + ["sagittal"] * sagittal)
    assert told in breast.source._mixed_planes(planes, pd.Series(planes.index))[0]


def test_without_a_column_of_paths_exams_are_found_by_patient(folder, tmp_path):
    expected = breast.index(study(folder), tmp_path).table["mip"].tolist()
    edit(folder, lambda table: table.drop(columns="exam").assign(patient=table["patient"].str.lstrip("0")))
    assert breast.index(study(folder), tmp_path).table["mip"].tolist() == expected
    (folder / "again/00002").mkdir(parents=True)
    with pytest.raises(InputError, match="several exams"):
        breast.index(study(folder), tmp_path)


def test_an_interrupted_run_resumes_and_a_changed_exam_is_made_again(folder, tmp_path, monkeypatch):
    made = []

    def counting(exam, **options):
        made.append(exam.name[:5])
        if len(made) == 3:
            raise KeyboardInterrupt
        return fl.sources.breast_mips(exam, **options)

    monkeypatch.setattr(cache, "breast_mips", counting)
    with pytest.raises(KeyboardInterrupt):
        breast.index(study(folder), tmp_path)
    breast.index(study(folder), tmp_path)
    assert made[3:] == ["00003", "00004", "00005", "00006"]
    next((folder / "exams/00001").iterdir()).touch()
    breast.index(study(folder), tmp_path)
    assert made[7:] == ["00001", "00006"]


def test_ready_made_mips_in_parallel_take_their_maximum_from_the_table(tmp_path):
    for number in range(60):
        np.save(tmp_path / f"{number}.npy", np.eye(16)[:, :, None] * (number + 1))
    rows = [f"p{number},{number}.npy,{number % 3 == 0},50,a,b,{'' if number else 900}" for number in range(60)]
    (tmp_path / "t.csv").write_text("\n".join(["patient,exam,malignant,age,density,indication,max_intensity", *rows]))
    assert breast.index(study(tmp_path), tmp_path / "work").table["max_intensity"].tolist() == [900, *range(2, 61)]
    balanced = breast.index(study(tmp_path, balance=True), tmp_path / "work").table
    assert balanced["label"].value_counts().tolist() == [20, 20]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.assign(exam="elsewhere/" + table["exam"]), "join is empty"),
        (lambda table: pd.concat([table, table[:1]]), "duplicates"),
        (lambda table: table.assign(patient=range(len(table))), "with another patient"),
        (lambda table: table.assign(side="both"), "not left, right"),
        (lambda table: table[-2:], "No exam can be used.*ambiguous"),
    ],
)
def test_refusals(folder, tmp_path, change, cause):
    edit(folder, change)
    with pytest.raises(InputError, match=cause):
        breast.index(study(folder), tmp_path)


def test_new_patients_are_all_kept_with_their_problems(folder, tmp_path):
    def change(table):
        table.loc[0, "side"], table.loc[1, "exam"], table.loc[2, "exam"] = None, None, "gone"
        table.loc[4, "side"] = {"L": "right", "R": "LEFT"}[table.loc[4, "side"]]
        return table.drop(columns="malignant")

    edit(folder, change)
    cohort = build_cohort(study(folder), tmp_path, labelled=False)
    causes = ["left or the right", "", "does not exist", "", "does not show the breast", *[""] * 4, *["ambiguous"] * 2]
    for cause, problem in zip(causes, cohort.table["problem"], strict=True):
        assert cause in problem if cause else not problem
    lacking = [1, 1, 1, 0, 1, 0, 0, 0, 0, 1, 1]
    assert cohort.missing[:, 0].tolist() == cohort.missing[:, 2].tolist() == lacking


def test_a_change_in_a_linked_series_is_noticed(folder, tmp_path):
    series = (folder / "exams/00005/4").rename(tmp_path / "archive")
    (folder / "exams/00005/4").symlink_to(series)
    before = listing(breast.files(study(folder)))
    next(series.iterdir()).unlink()
    assert listing(breast.files(study(folder))) != before


def test_an_exam_that_the_system_cannot_look_up_is_set_aside(folder, tmp_path):
    edit(folder, lambda table: table.replace("exams/00001", "x" * 300))
    assert listing(breast.files(study(folder)))
    assert "00001" not in set(build_cohort(study(folder), tmp_path).table["patient"])


def test_exams_of_equal_size_and_time_that_were_swapped_are_made_again(tmp_path):
    files = [tmp_path / "a.npy", tmp_path / "b.npy"]
    for maximum, file in enumerate(files, 2):
        np.save(file, np.eye(8) * maximum)
        os.utime(file, (1e9, 1e9))

    def maxima():
        outcomes = cache.stored_mips(list(map(str, files)), tmp_path / "mips", {"size": 8})
        return [outcome[cache.READY_MADE].max_intensity for outcome in outcomes.values()]

    assert maxima() == [2, 3]
    aside = files[0].rename(tmp_path / "aside")
    files[1].rename(files[0])
    aside.rename(files[1])
    assert maxima() == [3, 2]
