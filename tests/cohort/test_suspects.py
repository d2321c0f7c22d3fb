import numpy as np
import pandas as pd
import pytest

from fusionlens.cohort import Cohort
from fusionlens.cohort.suspects import codes_among, scarce_inputs
from fusionlens.inputs import NumberInput

COLUMNS = {
    "age": lambda rng, rows: rng.normal(62, 16, rows).clip(18, 99).round(),
    "saturation": lambda rng, rows: 100 - rng.poisson(3, rows),
    "ferritin": lambda rng, rows: rng.lognormal(5.5, 1.1, rows).round(),
    "lactate": lambda rng, rows: rng.lognormal(0.5, 0.6, rows).round(1),
    "excess": lambda rng, rows: rng.normal(0, 4, rows).round(),
    "grade": lambda rng, rows: rng.integers(1, 5, rows),
    "admissions": lambda rng, rows: rng.geometric(0.5, rows) - 1,
    "pain": lambda rng, rows: rng.integers(0, 11, rows),
    "sign": lambda rng, rows: rng.integers(-1, 2, rows),
    "flag": lambda rng, rows: rng.random(rows) < 0.1,
    "glucose": lambda rng, rows: rng.normal(120, 22, rows).round(),
}


@pytest.mark.parametrize(
    ("column", "codes"),
    [
        ("age", [-999]),
        ("age", [999]),
        ("age", [-1]),
        ("age", [-9, -8, -7]),
        ("ferritin", [999]),
        ("ferritin", [-99]),
        ("lactate", [99.9]),
        ("excess", [-99]),
        ("excess", [888, 999]),
        ("grade", [9]),
        ("flag", [9]),
        ("pain", [99]),
        ("glucose", [0]),
    ],
)
def test_a_planted_code_is_found(column, codes):
    values = COLUMNS[column](np.random.default_rng(0), 500).astype(float)
    assert codes_among(np.append(values, np.repeat(codes, 15))) == codes


def test_false_alarms_are_rare():
    rng = np.random.default_rng(0)
    columns = [draw(rng, rows) for draw in COLUMNS.values() for rows in (40, 200, 3000) for _ in range(10)]
    assert np.mean([bool(codes_among(column.astype(float))) for column in columns]) < 0.01


def test_no_code_is_found_in_the_real_skin_and_chest_tables(real_data):
    for file in ("pad_ufes_20/metadata_all.csv", "nih_cxr14/Data_Entry_2017_v2020.csv"):
        for _, values in pd.read_csv(real_data / file).select_dtypes("number").items():
            assert codes_among(values.dropna().to_numpy(float)) == []


def test_an_empty_column_of_an_input_is_named():
    inputs = {"labs": NumberInput(kind="number", columns=("na", "k"))}
    table = pd.DataFrame({"patient": range(30), "labs.na": 140.0, "labs.k": 4.0})
    assert scarce_inputs(Cohort(table, inputs, ())) == {}
    assert "labs.k" in scarce_inputs(Cohort(table.assign(**{"labs.k": np.nan}), inputs, ()))["labs"]
