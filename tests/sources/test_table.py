import numpy as np
import pytest
from PIL import Image

from fusionlens.cohort.splits import lasting_splits
from fusionlens.errors import InputError
from fusionlens.sources import table
from fusionlens.study import Study
from fusionlens.study.loading import amended, load_study
from fusionlens.study.schema import SplitSettings
from fusionlens.workflows.ingest import build_cohort

ROWS = """Case,MRN,Sick,Age,Sex,Site,File,Fold
a,01,yes,60,F,north,a.png,Train
b,01,no,61,f,north,b.png,train
c,02,no,,M,south,,val
d,03,,40,M,south,d.png,
e,04,yes,50,NA,south,e.png,TEST
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "scans").mkdir()
    for shade, name in enumerate("abde", 1):
        Image.new("L", (12, 12), shade).save(tmp_path / "scans" / f"{name}.png")
    return tmp_path


def study(folder, rows=ROWS, path="scans/{File}", **data):
    (folder / "cases.csv").write_text(rows)
    inputs = {
        "scan": {"kind": "image", "path": path, "size": 8},
        "age": {"kind": "number"},
        "gender": {"kind": "category", "column": "Sex"},
    }
    data = {"kind": "table", "id": "Case", "patient": "MRN", "label": "Sick", "split": "Fold", **data}
    return Study(name="t", source=folder, data=data, inputs=inputs, subgroups=["site"])


def test_a_table_and_images_become_a_cohort(folder):
    cohort = build_cohort(study(folder), folder / "work")
    assert cohort.table[["id", "patient", "label", "split", "site"]].to_numpy().tolist() == [
        ["a", "01", 1, "train", "north"],
        ["b", "01", 0, "train", "north"],
        ["c", "02", 0, "validation", "south"],
        ["e", "04", 1, "test", "south"],
    ]
    assert cohort.missing.tolist() == [[0, 0, 0], [0, 0, 0], [1, 1, 0], [0, 0, 1]]
    assert cohort.pixels["scan"][cohort.table["scan"][[0, 1, 3]], 0, 0, 0].tolist() == [257, 2 * 257, 4 * 257]
    assert [(step.removed, step.left) for step in cohort.flow] == [(0, 5), (1, 4)]
    assert cohort.classes == ("no Sick", "Sick")
    assert not cohort.simulated


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("b,01", "a,01", "duplicate id"),
        ("c,02", "c,01", "more than one split"),
        ("c,02", "c,", "no patient"),
        ("TEST", "holdout", "not train, validation or test"),
        ("e.png", "a.png", "share their 'scan' image with another patient"),
        ("e.png", "z.png", "1 of the 3 images of 'scan' do not exist"),
        ("MRN", "Person", "no column 'MRN'"),
    ],
)
def test_faults_stop_a_labelled_run(folder, old, new, cause):
    with pytest.raises(InputError, match=cause):
        build_cohort(study(folder, ROWS.replace(old, new)), folder / "work")


def test_a_patient_in_two_letter_cases_is_one_patient(folder):
    rows = ROWS.replace("a,01", "a,p1").replace("b,01", "b,P1")
    assert table.index(study(folder, rows), folder).table["patient"].nunique() == 3


@pytest.mark.parametrize(
    ("template", "cell"),
    [
        ("{File}", "scans\\a.png"),
        ("scans/{File:stem}.png", "C:\\export\\a.jpeg"),
        ("scans/{File:name}", "/old/disk/a.png"),
        ("**/{File}", "A.PNG"),
        ("**/scans/{File:stem}.*", "a.jpg"),
        ("scans/{Case}.*", "unused"),
    ],
)
def test_path_templates(folder, template, cell):
    found = table.index(study(folder, ROWS.replace("a.png", cell), template), folder)
    assert found.table["scan"][0] == str(folder / "scans" / "a.png")


def test_padding_restores_zeros_that_a_spreadsheet_dropped(folder):
    found = table.index(study(folder, ROWS.replace("a,01", "a,1"), "{MRN:04}/{File}"), folder)
    assert found.table["scan"][0] == str(folder / "0001" / "a.png")


def test_a_template_that_fits_two_files_is_refused(folder):
    (folder / "a.jpg").touch()
    with pytest.raises(InputError, match="more than one image file"):
        table.index(study(folder, path="**/{File:stem}.*"), folder)


def test_new_patients_need_no_label_and_keep_their_faults_to_themselves(folder):
    trained = study(folder)
    (folder / "scans" / "b.png").write_text("not a picture")
    (new := folder / "today.csv").write_text("Case,File,gender\nx,a.png,F\ny,b.png,M\ny,,\n,gone.png,F\n")
    cohort = build_cohort(trained.model_copy(update={"source": new}), folder / "work", labelled=False)
    assert cohort.missing.tolist() == [[0, 1, 0], [1, 1, 0], [1, 1, 1], [1, 1, 0]]
    first, damaged, twice, gone = cohort.table["problem"]
    assert (first, "damaged" in damaged, "duplicate" in twice, "does not exist" in gone) == ("", True, True, True)
    assert "no column 'age'" in cohort.notes[0]


def test_new_patients_with_several_numbers_in_one_input(tmp_path):
    inputs = {"labs": {"kind": "number", "columns": ["na", "k"]}, "age": {"kind": "number"}}
    (tmp_path / "new.csv").write_text("labs.na;K;age\n140;4,5;old\n")
    found = table.index(
        Study(name="t", source=tmp_path, data={"kind": "table"}, inputs=inputs), tmp_path, labelled=False
    )
    assert found.table.loc[0, ["id", "labs.na", "labs.k"]].tolist() == ["row 1", 140, 4.5]
    assert np.isnan(found.table["age"][0])
    assert "'age' that is not a number" in found.table["problem"][0]


def test_a_subgroup_is_a_measurement_only_if_it_has_many_values(tmp_path):
    rows = "".join(f"{at},{at % 2},50,{at % 3},{20 + at / 2}\n" for at in range(30))
    (tmp_path / "t.csv").write_text("patient,label,age,ward,bmi\n" + rows)
    settings = {"data": {"kind": "table"}, "inputs": {"age": {"kind": "number"}}, "subgroups": ["ward", "bmi"]}
    found = table.index(Study(name="t", source=tmp_path, **settings), tmp_path)
    assert found.table.loc[1, ["ward", "bmi"]].tolist() == ["1", 20.5]


def test_the_files_are_the_table_and_its_images(folder):
    assert [file.name for file in table.files(study(folder))] == ["cases.csv", "a.png", "b.png", "d.png", "e.png"]


def test_the_real_nih_table(real_data, tmp_path):
    found = table.index(load_study("chestxray14", {"source": real_data / "nih_cxr14"}), tmp_path).table
    assert (len(found), found["patient"].nunique(), found["label"].sum()) == (1860, 1100, 185)
    assert (found["sex"].eq("M").sum(), found["view"].eq("PA").sum()) == (996, 1188)
    assert found["xray"].str.endswith(".jpg").all()


def test_an_image_that_the_system_cannot_look_up_is_refused_without_its_path(folder):
    barred = study(folder, ROWS.replace("a.png", "SECRET" * 50))  # fails as a folder without permission does
    assert len(table.files(barred)) == 4
    with pytest.raises(InputError, match="1 of the 3 images") as refusal:
        build_cohort(barred, folder / "work")
    assert "SECRET" not in str(refusal.value)


def test_a_sheet_s_total_is_not_taken_for_a_new_patient(folder):
    rows = table.index(study(folder, ROWS + "TOTAL:,,,211,,,,\n"), folder, labelled=False).table
    assert ["a total" in problem for problem in rows["problem"]] == [False] * 5 + [True]


@pytest.mark.parametrize("header", ["Sex", "gender"])
def test_a_column_may_have_one_of_several_names(folder, header):
    several = amended(study(folder, ROWS.replace("Sex", header)), {"inputs": {"gender": {"column": ["Sex", "Gender"]}}})
    assert table.index(several, folder).table["gender"].tolist()[:3] == ["F", "F", "M"]


def test_the_seed_moves_no_patient_and_draws_no_other_ones(tmp_path):
    cohorts = [
        build_cohort(load_study("sepsis", {"seed": seed, "data": {"simulated_stays": 200}}), tmp_path)
        for seed in (0, 7)
    ]
    assert cohorts[0].table.equals(cohorts[1].table)
    lasting = lasting_splits(cohorts[0].table.drop(columns="split"), SplitSettings(), tmp_path / "splits.parquet")
    assert cohorts[1].table["split"].tolist() == lasting[cohorts[1].table["patient"]].tolist()
