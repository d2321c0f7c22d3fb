"""Headers of several rows, and names that are repeated."""

import pandas as pd
import pytest

from fusionlens.errors import InputError
from fusionlens.sources.table_files import read_table

ROWS = [
    ["Patient", "Mammography", None, "Ultrasound", None, "Pressure", None, None],
    ["ID", "Shape", "Size", "Shape", "Size", "Arterial", None, None],
    [None, "0 = round; 1 = oval", "(cm)", "0 = round", "(cm)", "systolic", "diastolic", "Relapse"],
    *([f"B_{row}", 1, 2, 3, 4, 5, 6, 7] for row in range(4)),
]


@pytest.fixture(scope="module", params=["csv", "xlsx"])
def file(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("header") / f"t.{request.param}"
    frame = pd.DataFrame(ROWS)
    (frame.to_csv if request.param == "csv" else frame.to_excel)(path, header=False, index=False)
    return path


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("Mammography / Shape", 1),
        ("mammography / size", 2),
        ("Shape #2", 3),
        ("Ultrasound Size", 4),
        ("Ultrasound / Size (cm)", 4),
        ("Arterial / systolic", 5),
        ("Pressure / diastolic", 6),
        ("Relapse", 7),
    ],
)
def test_every_column_can_be_named(file, name, value):
    table = read_table(file, ["ID", name])
    assert table.numbers(name).tolist() == [value] * 4
    assert table.ids("ID").tolist() == ["B_0", "B_1", "B_2", "B_3"]


def test_a_repeated_name_is_refused_with_names_that_work(file):
    with pytest.raises(InputError, match="Write 'Mammography / Shape' or 'Ultrasound / Shape'"):
        read_table(file, ["ID", "Shape"])
    with pytest.raises(InputError, match="no column 'Shape #3'"):
        read_table(file, ["ID", "Shape #3"])
    assert "may head several columns" in read_table(file, ["ID", "Arterial"]).notes[-1]


@pytest.mark.parametrize(
    "legend",
    [
        ",years,,",
        "Record,Age at scan,Sex at birth,Weight in kg",
        "text,(years),M or F,kg\n,,,1 decimal",
        "----,----,----,----",
    ],
)
@pytest.mark.parametrize("patients", [1, 30])
def test_a_legend_is_no_patient(tmp_path, legend, patients):
    (file := tmp_path / "t.csv").write_text(f"id,age,sex,weight\n{legend}\n" + "P7,61,F,70.5\n" * patients)
    assert read_table(file, ["id", "age"]).numbers("age").tolist() == [61] * patients


@pytest.mark.parametrize(
    "first", ["P1,sixty,M,heavy", "x,sixty,F,heavy", "x,sixty,M,80", "x,UNK,M,<5", "x,,M,", "1,a,b,c"]
)
def test_an_untidy_first_patient_is_no_legend(tmp_path, first):
    (file := tmp_path / "t.csv").write_text(f"id,age,sex,weight\n{first}\n" + "P7,61,F,70.5\n" * 5)
    assert len(read_table(file, ["id", "age"]).cells) == 6


def test_a_title_names_no_column(tmp_path):
    (file := tmp_path / "t.csv").write_text("Pneumonia\nid,age\n1,61\n2,48\n")
    with pytest.raises(InputError, match="no column 'Pneumonia'"):
        read_table(file, ["id", "age", "Pneumonia"])
