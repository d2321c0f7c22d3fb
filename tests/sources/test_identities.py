import pytest

from fusionlens.errors import InputError
from fusionlens.study import Study
from fusionlens.workflows.ingest import read_index


def read(folder, rows, labelled=True, **data):
    (folder / "t.csv").write_text("\n".join(rows), encoding="utf-8")
    study = Study(name="t", source=folder, data={"kind": "table", **data}, inputs={"age": {"kind": "number"}})
    return read_index(study, folder, labelled=labelled)


@pytest.mark.parametrize(
    ("first", "second", "patients"),
    [
        ("000123", "123", 1),
        ("123", "123.0", 1),
        ("\uff11\uff12\uff13", "'0123", 1),
        ("P-007", "p7", 1),
        ("943 476 5919", "9434765919", 1),
        ("1-23", "12-3", 2),
        ("1.10", "1.1", 2),
        ("a01b1", "a1b01", 2),
        ("A7", "B7", 2),
        ("-7", "7", 2),
        ("100", "10", 2),
    ],
)
def test_ids_that_differ_only_in_spelling_are_one_patient(tmp_path, first, second, patients):
    rows = read(tmp_path, ["patient,age,label", f"{first},1,1", f"{second},2,0"])
    assert rows.table["patient"].nunique() == patients


def test_the_patient_from_part_of_a_path(tmp_path):
    rows = [
        "Path,age,label",
        "train/patient01/study1/a.jpg,1,1",
        r"train\patient01\study2\a.jpg,1,0",
        "v/patient2/a,2,1",
    ]
    for pattern, patients in (
        (r"patient\d+", ["patient01"] * 2 + ["patient2"]),
        (r"/patient(\d+)/", ["01", "01", "2"]),
    ):
        assert (
            read(tmp_path, rows, patient={"column": "Path", "pattern": pattern}).table["patient"].tolist() == patients
        )
    part = {"column": "Path", "pattern": r"patient\d\d"}
    with pytest.raises(InputError, match=r"Row 4 .* fits `data.patient.pattern`"):
        read(tmp_path, rows, patient=part)
    assert read(tmp_path, ["patient,age", "x,1"], False, patient=part).table["patient"].tolist() == ["x"]


@pytest.mark.parametrize("total", [",Total,109,1", "Grand total:,,109,", "合计,,109,1"])
def test_a_total_is_no_patient(tmp_path, total):
    rows = ["note,patient,age,label", "average,1,61,1", ",2,48,", total]
    assert read(tmp_path, rows, label={"negative": ""}).table["age"].tolist() == [61, 48]
    assert read(tmp_path, rows, False).table["problem"].astype(bool).tolist() == [False, False, True]
