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
        (["HER2 +", "her2-", "HER2+"], {"positive": "HER2+"}, [1, 0, 1]),
        (
            ["PleuralThickening", "1 2"],
            {"positive": ["pleural thickening", 12], "separator": "|", "allow_unused": True},
            [1, 0],
        ),
        (["True", "False", "UNK", "Not done"], {}, [1, 0, -1, -1]),
        (["a", "b", "unknown"], {"positive": "a", "negative": ["b", "unknown"]}, [1, 0, 0]),
        (["attended", "cancelled"], {"positive": "attended"}, [1, 0]),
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


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        (["1.0", "0.0", "-1.0", ""], {"positive": 1, "negative": [0, ""], "exclude": -1}, [1, 0, -1, 0]),
        (["1", "0", " "], {"negative": [None]}, [1, 0, 0]),
        (["x", ""], {"positive": "x", "negative": ""}, [1, 0]),
        (["yes", "N/A", ""], {"negative": "n/a"}, [1, 0, -1]),
        (["1", "NA", ""], {"negative": "", "exclude": "NA"}, [1, -1, 0]),
        (["a", "b", ""], {"classes": ["", "a", "b"]}, [1, 2, 0]),
        (["Mass|Edema", "Mass", ""], {"positive": "Edema", "separator": "|", "negative": ""}, [1, 0, 0]),
        (["Edema", "Mass", "UNK"], {"positive": "Edema", "separator": "|"}, [1, 0, -1]),
    ],
)
def test_an_empty_cell_has_the_class_that_the_study_gives_it(cells, settings, expected):
    assert read(cells, **settings) == expected


def test_where_empty_is_negative_na_must_be_decided():
    with pytest.raises(InputError, match="also has 'NA'"):
        read(["1", "", "NA"], negative="")


@pytest.mark.parametrize(
    ("cell", "separator"),
    [
        ("Mass|Pleural_Thickening", "|"),
        ("Mass\uff5cpleural-thickening", "|"),
        ("Mass\uff0cPleural Thickening", ","),
        ("Mass\u3001Pleural Thickening\u3002", ","),
        ("Mass\u060c \u200fPleural Thickening", ","),
        ("Mass,Pleural Thickening", "\uff0c"),
        ("Mass\u061bPleural Thickening", ";"),
        ("['mass', 'pleural thickening']", ","),
        ("Mass\nPleural Thickening", "\n"),
    ],
)
def test_lists_as_people_type_them(cell, separator):
    assert read([cell, "Mass"], positive="Pleural Thickening", separator=separator) == [1, 0]


@pytest.mark.parametrize("mark", ["\u3001", "\uff1b", "/", " + ", "\n", "\u30fb"])
def test_no_other_mark_hides_a_finding(mark):
    with pytest.raises(InputError, match="not separated by"):
        read([f"Mass{mark}Edema", "Edema"], positive="Edema", separator="|")


def test_an_item_with_a_mark_of_its_own_can_be_listed():
    assert read(["Nodule/Mass", "Mass"], positive="Mass", negative="Nodule/Mass", separator="|") == [0, 1]


@pytest.mark.parametrize(
    ("cells", "settings"),
    [
        (["Mass|Edema", "Nodule"], {"positive": ["Mass", "Nodul"], "separator": "|"}),
        (["Mass|Edema", "Nodule"], {"positive": "Mass", "exclude": "Nodul", "separator": "|"}),
        (["Mass", "Nodule"], {"positive": ["Mass", "Nodul"]}),
        (["Mass", "Nodule"], {"classes": ["Mass", "Nodule", "Nodul"]}),
    ],
)
def test_a_value_that_the_table_never_has_is_an_error(cells, settings):
    with pytest.raises(InputError, match=r"lists 'Nodul', which .* never has. Did you mean 'Nodule'"):
        read(cells * 11, **settings)
    with pytest.raises(InputError) as refusal:
        read(cells * 10, **settings)
    assert "Nodule" not in str(refusal.value)
    assert len(read(cells, allow_unused=True, **settings)) == 2


def test_a_slip_in_some_lists_is_noted():
    def notes(cells):
        table = CellTable(pd.DataFrame({"label": cells}, dtype="str"), Path("t.csv"))
        Label(positive="Effusion", separator="|").read(table, pd.Series(range(len(cells))))
        return table.notes

    assert "'Efusion'" in notes(["Effusion", "Mass|Efusion"] * 11)[0]
    assert "Efusion" not in notes(["Effusion", "Mass|Efusion"])[0]
    assert "'Effusion (left)'" in notes(["Effusion", "Mass|Effusion (left)"] * 11)[0]
    assert not notes(["Effusion", "Emphysema|Infiltration"] * 11)
