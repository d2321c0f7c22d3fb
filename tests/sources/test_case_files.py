"""Tables that are joined and stacked."""

from types import SimpleNamespace

import pandas as pd
import pytest

from fusionlens.errors import InputError
from fusionlens.scoring.new_patients import reading_study
from fusionlens.sources import table
from fusionlens.study import Study

CASES = "MRN,age,label\n001,61,1\n002,48,0\n002,49,0\n003,70,1\n"
LABS = "mrn;crp\n2;1,250\n1;0,5\n9;no number\n"
JOIN = {"table": "labs.csv", "using": "MRN"}


def study(folder, files, **data):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    inputs = {"age": {"kind": "number"}, "crp": {"kind": "number"}}
    return Study(name="t", source=folder, data={"kind": "table", "patient": "MRN", **data}, inputs=inputs)


def read(*arguments, **data):
    return table.index(study(*arguments, **data), None)


def test_a_join_matches_ids_in_any_spelling_and_reads_each_file_in_its_own_way(tmp_path):
    rows = read(tmp_path, {"cases.csv": CASES, "labs.csv": LABS}, join=[JOIN])
    assert rows.table["crp"].fillna(-1).tolist() == [0.5, 1.25, 1.25, -1]
    assert "For fewer than 11 patients, the joined labs.csv has no row" in rows.notes[0]


def test_a_row_that_the_table_of_labels_lacks_is_not_negative(tmp_path):
    files = {"cases.csv": "MRN,image,age,crp\n1,a,6,1\n2,b,4,1\n3,c,7,1\n", "truth.csv": "name,label\nb,\na,1\n"}
    join = {"table": "truth.csv", "using": {"image": "name"}}
    rows = read(tmp_path, files, join=join, label={"negative": ""}).table
    assert rows[["patient", "label"]].to_numpy().tolist() == [["1", 1], ["2", 0]]


def test_a_join_by_two_columns_of_another_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"MRN": 1, "visit": [1, 2], "age": 60, "label": 1}).to_excel(book, sheet_name="Cases")
        pd.DataFrame({"MRN": 1, "visit": [2, 1], "crp": [20, 10]}).to_excel(book, sheet_name="Labs")
    assert read(tmp_path, {}, join=[{"sheet": "labs", "using": ["MRN", "visit"]}]).table["crp"].tolist() == [10, 20]


def test_keys_that_both_tables_tell_apart_stay_apart(tmp_path):
    files = {"cases.csv": "MRN,age,label\n07,1,1\n7,1,0\n", "labs.csv": "MRN,crp\n7,2\n07,1\n"}
    assert read(tmp_path, files, join=[JOIN]).table["crp"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("labs", "cause"),
    [
        ("MRN,crp\n1,5\n01,6\n", r"Row 2 of .*cases.csv has several different rows in .*labs.csv"),
        ("MRN,crp\n8,5\n", "the join is empty"),
        ("MRN,crp\n2,5\n1,high\n", r"Row 3 of .*labs.csv has a value in 'crp'"),
        ("MRN,crp,age\n1,5,62\n", "another 'age' in"),
        ("MRN,esr\n1,5\n", "nor a joined table has a column 'crp'"),
        ("Person,crp\n1,5\n", r"labs.csv has no column 'MRN'"),
        (None, "There is no labs.csv"),
    ],
)
def test_tables_that_do_not_fit_together(tmp_path, labs, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, {"cases.csv": CASES} | ({"labs.csv": labs} if labs else {}), join=[JOIN])


def test_a_column_in_both_tables_must_agree_or_be_chosen(tmp_path):
    files = {"cases.csv": CASES, "labs.csv": "MRN,crp,age\n1,5,61.00\n1,5,61.00\n"}
    assert read(tmp_path, files, join=[JOIN]).table["age"].tolist() == [61, 48, 49, 70]
    chosen = read(tmp_path, files, join=[JOIN | {"columns": ["age", "crp"]}])
    assert chosen.table["age"].fillna(-1).tolist() == [61, -1, -1, -1]


def test_files_that_fit_a_pattern_are_stacked_and_all_are_watched(tmp_path):
    files = {
        "north/cases.csv": 'MRN,age,label\n1,"1,250",1\n2,0.5,0\n',
        "south/cases.csv": "Export\nlabel;AGE;MRN\n1;1,250;3\n0;0,5;4\n",
        "labs_1.csv": "MRN,crp\n1,1\n4,4\n",
        "labs_2.csv": "MRN,crp\n3,3\n",
    }
    stacked = study(tmp_path, files, table="*/cases.csv", join=[JOIN | {"table": "labs_*.csv"}])
    rows = table.index(stacked, None).table
    assert rows[["age", "crp"]].fillna(-1).to_numpy().tolist() == [[1250, 1], [0.5, -1], [1.25, 3], [0.5, 4]]
    assert table.files(stacked) == [tmp_path / name for name in files]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("MRN;age;crp;label\n1;5;1;1\n", r"b.csv are also in .*a.csv"),
        ("MRN,age,label\n2,5,0\n", r"b.csv has no column 'crp'"),
        ("MRN,age,crp,label\n2,x,1,0\n", r"Row 2 of .*b.csv"),
    ],
)
def test_a_fault_names_its_own_file_of_a_stack(tmp_path, second, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, {"a.csv": "MRN,age,crp,label\n1,5,1,1\n", "b.csv": second}, table="*.csv")


def test_new_patients_are_joined_to_their_own_tables_or_come_as_one(tmp_path):
    trained = study(
        tmp_path, {"cases.csv": CASES, "labs.csv": LABS}, join=[JOIN | {"table": str(tmp_path / "labs.csv")}]
    )
    audit = SimpleNamespace(model=SimpleNamespace(study=trained, fitted=trained))

    def new(folder, files, frame=None):
        study(tmp_path, {f"{folder}/{name}": text for name, text in files.items()})
        return table.index(reading_study(audit, tmp_path / folder), None, labelled=False, frame=frame)

    both = new("both", {"today.csv": "MRN,age\n1,30\n2,40\n", "labs.csv": "MRN,crp\n1,7\n2,8\n2,9\n"}).table
    assert both["crp"].fillna(-1).tolist() == [7, -1]
    assert "several different rows" in both["problem"][1]
    assert new("both", {}, pd.DataFrame({"MRN": [1], "crp": [3]})).table["crp"].tolist() == [3]
    flat = new("flat", {"today.csv": "age,crp\n30,7\n"})
    assert (flat.table["crp"].tolist(), flat.notes) == ([7], ())
    alone = new("alone", {"today.csv": "MRN,age\n1,30\n"})
    assert alone.table["crp"].isna().all()
    assert "no labs.csv" in alone.notes[0]


def test_a_join_by_date_and_the_labels_that_it_lacks(tmp_path):
    files = {
        "cases.csv": "MRN,day,age,crp\n1,2020-01-02,6,1\n1,2020-01-03 10:30:00,6,1\n1,2020-01-04,6,1\n",
        "truth.csv": "MRN,day,label\n1,2020-01-02 00:00:00.000,1\n1,2020-01-03T10:30:00,0\n",
    }
    rows = read(tmp_path, files, join={"table": "truth.csv", "using": ["MRN", "day"]})
    assert rows.table["label"].tolist() == [1, 0]
    assert "without a label have no row in the joined truth.csv" in rows.notes[0]
