"""A tiny download, written out by hand, with one study for each trap of the formats."""

import gzip
import shutil

import pandas as pd
import pytest
from PIL import Image

from fusionlens.errors import InputError
from fusionlens.sources import mimic_cxr
from fusionlens.study.loading import load_study
from fusionlens.workflows.ingest import build_cohort

METADATA = """dicom_id,subject_id,study_id,PerformedProcedureStepDescription,ViewPosition,StudyDate,StudyTime
in-ed,10000001,51,"CHEST, PA",PA,21520301,304.9
in-ed-again,10000001,51,,PA,21520301,304.9
lateral,10000001,51,,LATERAL,21520301,304.9
overlap,10000001,52,,PA,21550610,81502.25
near,10000001,53,,PA,21550801,120000.0
never-admitted,10000002,54,,PA,21830101,235959.99
withdrawn,19000003,55,,PA,21400101,
uncertain,10000002,56,,PA,21830102,1.0
unmentioned,10000002,57,,PA,21830103,1.0
unlabelled,10000002,58,,PA,21830104,1.0
portable,10000002,59,,AP,21830105,1.0
no-view,10000002,60,,,21830106,1.0
decubitus,10000002,60,,PA LLD,21830106,1.0
not-downloaded,10000002,61,,PA,21830107,1.0
"""
LABELS = "study_id,Edema,subject_id,Cardiomegaly\n" + "".join(
    f"{study},0.0,0,{label}\n"
    for study, label in {
        51: 1.0,
        52: 0.0,
        53: 1.0,
        54: 0.0,
        55: 1.0,
        56: -1.0,
        57: "",
        59: 1.0,
        60: 1.0,
        61: 1.0,
    }.items()
)
PATIENTS = "subject_id,gender,anchor_age,anchor_year\n10000001,F,50,2150\n10000002,M,91,2180\n"
ADMISSIONS = """subject_id,hadm_id,admittime,dischtime,insurance,language,marital_status,race,edregtime
10000001,1,2152-02-20 00:00:00,2152-03-01 00:03:03,Medicare,?,WIDOWED,OTHER,
10000001,2,2152-03-01 05:00:00,2152-03-05 00:00:00,Private,English,SINGLE,BLACK/CAPE VERDEAN,2152-03-01 00:03:04
10000001,3,2155-06-01 00:00:00,2155-06-20 00:00:00,Medicare,ENGLISH,DIVORCED,WHITE,
10000001,4,2155-06-10 08:15:02,2155-06-11 00:00:00,Medicaid,,MARRIED,UNABLE TO OBTAIN,
10000001,5,2155-08-03 00:00:00,2155-08-02 00:00:00,NA,,NA,HISPANIC/LATINO - CUBAN,
"""
INPUTS = ["label", "age", "gender", "insurance", "marital_status", "ethnicity", "matched"]
EXPECTED = {
    "in-ed": [1, 52, "F", "other", "single", "black", "admission"],
    "overlap": [0, 55, "F", "medicaid", "married", "-", "admission"],
    "near": [1, 55, "F", "-", "-", "hispanic", "nearest admission"],
    "never-admitted": [0, 91, "M", "-", "-", "-", "no admission"],
    "withdrawn": [1, "-", "-", "-", "-", "-", "no admission"],
}


@pytest.fixture
def root(tmp_path):
    tables = {
        "cxr/mimic-cxr-2.0.0-metadata.csv": METADATA,
        "cxr/mimic-cxr-2.0.0-chexpert.csv": LABELS,
        "cxr/mimic-cxr-2.0.0-negbio.csv": LABELS.replace("51,0.0,0,1.0", "51,0.0,0,0.0"),
        "cxr/mimic-cxr-2.1.0-test-set-labeled.csv": "study_id,Cardiomegaly\n51,0.0\n",
        "iv/hosp/patients.csv": PATIENTS,
        "iv/hosp/admissions.csv": ADMISSIONS,
    }
    for name, text in tables.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for line in METADATA.splitlines()[1:-1]:
        image, patient, study = line.split(",")[:3]
        (folder := tmp_path / f"cxr/files/p{patient[:2]}/p{patient}/s{study}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (20, 30), 40).save(folder / f"{image}.jpg")
    return tmp_path


def study(source, **data):
    return load_study("cardiomegaly", {"source": source, "data": data})


def rows(source, **data):
    table = mimic_cxr.index(study(source, **data), None).table.set_index("id")
    return {id_: row.tolist() for id_, row in table[INPUTS].astype(object).fillna("-").iterrows()}


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def test_the_cohort_and_its_flow(root):
    assert rows(root) == EXPECTED
    cohort = build_cohort(study(root), root / "work")
    assert [step.removed for step in cohort.flow] == [0, 4, 1, 1, 1, 1, 1]
    assert "6 of the 7 images" in cohort.notes[0]
    assert (cohort.pixels["xray"] == 40).all()
    assert not cohort.simulated


def test_release_1_gzipped_and_named_apart(root):
    edit(root / "iv/hosp/admissions.csv", "race", "ethnicity")
    (root / "iv/hosp").rename(root / "iv/core")
    for file in list(root.rglob("*.csv")):
        file.with_suffix(".csv.gz").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()
    cxr, mimic_iv = root / "cxr", root / "iv"
    assert rows(root) == rows(cxr, mimic_iv=mimic_iv) == rows(mimic_iv, cxr=cxr) == EXPECTED
    assert rows(None, cxr=cxr, mimic_iv=mimic_iv) == EXPECTED


@pytest.mark.parametrize(
    ("settings", "image", "label"),
    [
        ({"uncertain": "positive"}, "uncertain", 1),
        ({"uncertain": "negative"}, "uncertain", 0),
        ({"unmentioned": "negative"}, "unmentioned", 0),
        ({"views": ["pa", "AP"]}, "portable", 1),
        ({"views": ["LATERAL", "PA"]}, "lateral", 1),
        ({"labeller": "negbio"}, "in-ed", 0),
        ({"finding": "edema"}, "in-ed", 0),
    ],
)
def test_settings(root, settings, image, label):
    found = rows(root, **settings)
    assert found[image][0] == label
    assert not {"unlabelled", "no-view", "decubitus"} & found.keys()


def test_without_the_nearest_admission(root):
    assert rows(root, nearest_admission=False) == {**EXPECTED, "near": [1, 55, "F", "-", "-", "-", "no admission"]}


def test_an_emergency_stay_gives_ethnicity_outside_admissions(root):
    (root / "edstays.csv").write_text(
        "subject_id,stay_id,intime,outtime,gender,race\n"
        "10000002,1,2183-01-01 23:00:00,2183-01-01 23:59:59,M,ASIAN - KOREAN\n"
        "10000001,2,2152-03-01 00:00:00,2152-03-01 05:00:00,F,WHITE\n"
    )
    assert rows(root) == {**EXPECTED, "never-admitted": [0, 91, "M", "-", "-", "asian", "emergency stay"]}


def test_an_empty_file_is_not_downloaded_and_the_next_image_serves(root):
    before = set(mimic_cxr.files(study(root)))
    (stopped := next(root.rglob("in-ed.jpg"))).write_bytes(b"")
    assert "in-ed-again" in rows(root)
    assert before - set(mimic_cxr.files(study(root))) == {stopped}


def test_the_official_split(root):
    split = pd.read_csv(root / "cxr/mimic-cxr-2.0.0-metadata.csv")
    split["split"] = split["subject_id"].map({10000001: "train", 10000002: "validate", 19000003: "test"})
    split.to_csv(file := root / "cxr/mimic-cxr-2.0.0-split.csv", index=False)
    cohort = build_cohort(study(root, official_split=True), root / "work")
    assert cohort.table["split"].tolist() == ["train", "train", "train", "validation", "test"]
    split.assign(split=split["split"].mask(split["dicom_id"] == "near", "test")).to_csv(file, index=False)
    with pytest.raises(InputError, match="more than one split"):
        build_cohort(study(root, official_split=True), root / "work")


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("iv/hosp/patients.csv", "anchor_age,anchor_year", "DOB,DOD", "MIMIC-III.*MIMIC-IV is needed"),
        ("iv/hosp/patients.csv", "1000000", "1200000", "join is empty"),
        ("iv/hosp/admissions.csv", "1000000", "1200000", "admissions.csv: the join is empty"),
        ("iv/hosp/admissions.csv", ",", ";", "separated by commas"),
        ("iv/hosp/patients.csv", "10000002", "10000001", "duplicate"),
        ("cxr/mimic-cxr-2.0.0-metadata.csv", "overlap", "near", "duplicate"),
        ("cxr/mimic-cxr-2.0.0-chexpert.csv", "52,", "51,", "duplicate"),
        (
            "cxr/mimic-cxr-2.0.0-chexpert.csv",
            "Cardiomegaly",
            "Heart",
            "no finding 'Cardiomegaly'. It has: edema, heart",
        ),
        ("cxr/mimic-cxr-2.0.0-metadata.csv", ",PA,", ",AP,", "View other than PA"),
    ],
)
def test_refusals(root, file, old, new, cause):
    edit(root / file, old, new)
    with pytest.raises(InputError, match=cause):
        rows(root)


@pytest.mark.parametrize(("gone", "cause"), [("iv", "MIMIC-IV is needed"), ("cxr/files", "None of the 7 images")])
def test_a_part_of_the_download_is_missing(root, gone, cause):
    shutil.rmtree(root / gone)
    with pytest.raises(InputError, match=cause):
        rows(root)


def test_new_patients_need_neither_labels_nor_mimic_iv(root):
    (root / "cxr/mimic-cxr-2.0.0-chexpert.csv").unlink()
    cohort = build_cohort(study(root / "cxr"), root / "work", labelled=False)
    problems = cohort.table.set_index("id")["problem"]
    assert len(cohort) == 11
    assert cohort.missing[:, 1:].all()
    assert (problems["in-ed"], problems["portable"]) == ("", "The study has no PA view.")
    assert "does not exist" in problems["not-downloaded"]


def test_an_empty_folder_of_new_patients_is_not_replaced_by_the_studys_own(root):
    (root / "today").mkdir()
    with pytest.raises(InputError, match="no mimic-cxr"):
        mimic_cxr.index(study(root / "today", cxr=root / "cxr", mimic_iv=root / "iv"), None, labelled=False)


def test_the_real_mimic_iii_is_refused(root, real_data):
    with pytest.raises(InputError, match="MIMIC-IV is needed"):
        rows(root, mimic_iv=real_data / "mimic_iii_demo")
