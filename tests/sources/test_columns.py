"""Codes for "not known", detection limits, and what training settles about numbers."""

import numpy as np
import pandas as pd
import pytest

from fusionlens.errors import InputError
from fusionlens.study import Study
from fusionlens.study.loading import amended, load_study
from fusionlens.workflows.ingest import read_index


def read(folder, columns, inputs, subgroups=(), **data):
    frame = pd.DataFrame(columns)
    pd.DataFrame({"patient": frame.index, "label": frame.index % 2, **frame}).to_csv(folder / "t.csv", index=False)
    inputs = {name: {"kind": "number", **settings} for name, settings in inputs.items()}
    study = Study(name="t", source=folder, data={"kind": "table", **data}, inputs=inputs, subgroups=subgroups)
    return read_index(amended(study, {"seed": 1}), folder)


def test_an_input_s_codes_add_to_the_table_s_and_never_touch_an_id(tmp_path):
    cells = [99, -1, 5, 7]
    columns = dict.fromkeys(("a", "b", "c", "d", "ward"), cells) | {"patient": cells, "label": [1, 0, 1, 99]}
    inputs = {"a": {}, "b": {"absent": -1}, "c": {"absent": []}, "d": {"kind": "category"}}
    rows = read(tmp_path, columns, inputs, ["ward"], absent=[99]).table
    assert rows["patient"].tolist() == ["99", "-1", "5"]
    assert rows[["a", "b", "c", "d", "ward"]].isna().sum().tolist() == [1, 2, 0, 1, 1]


def test_codes_are_refused_for_a_source_that_is_no_table(tmp_path):
    study = load_study("sepsis", {"data": {"simulated_stays": 100}, "inputs": {"age": {"absent": 99}}})
    with pytest.raises(InputError, match=r"inputs\.age\.absent"):
        read_index(study, tmp_path)


def test_results_beyond_a_limit_are_counted_unless_they_are_few(tmp_path):
    usual = list(range(10, 50))
    columns = {
        "crp": ["<5"] * 20 + usual,
        "egfr": [">90"] * 3 + usual + [""] * 17,
        "ana": ["<1"] * 40 + [2, 3] + [""] * 18,
    }
    (note,) = read(tmp_path, columns, {name: {} for name in columns}).notes
    assert "crp, 20 rows; egfr, fewer than 11 patients; ana, all but fewer than 11 patients." in note


def test_one_patient_s_extreme_is_stored_only_where_an_infinite_cell_took_it(tmp_path):
    usual = [*range(40), 117]
    inputs = read(tmp_path, {"age": [*usual, 20], "ratio": [*usual, np.inf]}, {"age": {}, "ratio": {}}).inputs
    assert (inputs["age"].formats["age"].low, inputs["age"].formats["age"].high) == (10, 30)
    assert inputs["ratio"].formats["ratio"].high == 117


def test_an_input_that_no_kept_row_has_is_refused_or_taken_from_the_patient_s_other_rows(tmp_path):
    export = {"patient": [1, 1, 1, 2, 2, 2], "label": ["", 1, 0, "", "", 1], "age": [61, "", "", 40, 41, ""]}
    with pytest.raises(InputError, match=r"'age' is empty in every row that has a label.*per_patient"):
        read(tmp_path, export, {"age": {}})
    assert read(tmp_path, export, {"age": {}}, per_patient="age").table["age"].fillna(-1).tolist() == [61, 61, -1]
