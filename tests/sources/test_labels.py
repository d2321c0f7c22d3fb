from pathlib import Path

import pandas as pd
import pytest

from fusionlens.errors import InputError
from fusionlens.sources.labels import Label
from fusionlens.sources.table_files import CellTable


def read(cells, patients=None, **settings):
    table = CellTable(pd.DataFrame({"label": cells, "other": "x"}, dtype="str"), Path("t.csv"))
    return Label(**settings).read(table, patients=pd.Series(patients or range(len(cells)))).fillna(-1).tolist()


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        (["1", "0", "1.0", "TRUE", "no", "NA"], {}, [1, 0, 1, 1, 0, -1]),
        (["1.000000e+00", "0.000000e+00"], {}, [1, 0]),
        (["Yes", "No"], {"positive": True}, [1, 0]),
        (["Malignant", "benign", "MALIGNANT"], {"positive": "malignant"}, [1, 0, 1]),
        (["2", "1", "0"], {"positive": 2, "negative": [0, 1]}, [1, 0, 0]),
        (["1", "0", "-1"], {"exclude": -1}, [1, 0, -1]),
        (["042", "42", "428.20", "428.2"], {"positive": ["042", "428.20"], "negative": [42, 428.2]}, [1, 0, 1, 0]),
        (["042;7", "42", "428.2", "428.20"], {"positive": ["042", "428.20"], "separator": ";"}, [1, 0, 0, 1]),
        (["c", "A", "b"], {"classes": ["a", "b", "c"]}, [2, 0, 1]),
        (["Mass| edema", "Pulmonary edema", "Edema", ""], {"positive": "Edema", "separator": "|"}, [1, 0, 1, -1]),
    ],
)
def test_labels(cells, settings, expected):
    assert read(cells, **settings) == expected


@pytest.mark.parametrize(
    ("cells", "settings"),
    [
        (["1", "0", "-1"], {}),
        (["1", "2"], {}),
        (["sick", "well"], {}),
        (["sick", "well", "unsure"], {"positive": "sick"}),
        (["sick", "well"], {"positive": "sik"}),
    ],
)
def test_a_value_without_a_class_is_never_taken_as_negative(cells, settings):
    with pytest.raises(InputError, match=f"gives no class. Its values are .*'{cells[0]}'"):
        read(cells * 11, **settings)


def test_only_values_that_enough_patients_share_are_named():
    cells = ["well"] * 11 + ["rabies"] * 10 + ["frequent visitor"] * 30
    with pytest.raises(InputError, match=r"Its values include 'well'\.") as error:
        read(cells, patients=[*range(21), *[21] * 30])
    assert "rabies" not in str(error.value)
    assert "visitor" not in str(error.value)
    assert set(error.value.rows["label"]) == set(cells)


@pytest.mark.parametrize(
    ("cells", "settings"),
    [
        (["042", "428.2"], {"positive": ["042", "428.20"]}),
        (["42|7", "9"], {"positive": "042", "separator": "|"}),
        (["042|7", "9"], {"positive": 42, "separator": "|"}),
    ],
)
def test_a_code_with_other_zeros_is_never_taken_as_negative(cells, settings):
    with pytest.raises(InputError, match="other zeros"):
        read(cells, **settings)


def test_a_list_with_another_separator_is_refused():
    with pytest.raises(InputError, match="not separated by"):
        read(["Mass; Edema"], positive="Edema", separator="|")


@pytest.mark.parametrize(
    "settings", [{"positive": "yes", "negative": 1}, {"classes": ["a"]}, {"separator": "|"}, {"names": ["a"]}]
)
def test_contradictory_settings(settings):
    with pytest.raises(ValueError, match="validation error"):
        Label(**settings)
