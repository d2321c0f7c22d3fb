import numpy as np
import pandas as pd
import pytest

from fusionlens.errors import InputError
from fusionlens.simulation import coronary
from fusionlens.simulation.coronary.settings import CoronarySettings
from fusionlens.study.loading import load_study, source_settings
from fusionlens.workflows.ingest import build_cohort


def study_of(frame, folder, changes=None, **csv):
    frame.to_csv(folder / "results.csv", index=False, **csv)
    return load_study("cad", {"source": folder / "results.csv", **(changes or {})})


def test_the_shipped_study_has_sixty_reference_patients():
    assert len(set(source_settings(CoronarySettings, load_study("cad")).cases())) == 60


def test_own_results_replace_the_solver_and_a_patient_stays_in_one_split(lesions, tmp_path):
    lesions.loc[0, "ffr"] = np.nan
    cohort = build_cohort(study_of(lesions, tmp_path), tmp_path / "work")
    assert (len(cohort), cohort.table["patient"].nunique(), cohort.flow[1].removed) == (10_000, 10, 1)
    assert cohort.table.groupby("patient")["split"].nunique().max() == 1
    assert cohort.simulated
    assert not (tmp_path / "work" / "flows").exists()


def test_a_spreadsheet_export_with_its_own_names_gives_the_same_rows(lesions, tmp_path):
    clean = coronary.index(study_of(lesions, tmp_path), tmp_path).table
    renamed = lesions.rename(
        columns={"flow": "U", "stenosis_length": "L", "ffr": "Pd/Pa", "artery_diameter": "Artery Diameter"}
    )
    changes = {
        "data": {"ffr": "Pd/Pa"},
        "inputs": {"flow": {"column": "U"}, "stenosis_length": {"column": ["L1", "L"]}},
    }
    exported = coronary.index(study_of(renamed, tmp_path, changes, sep=";", decimal=","), tmp_path).table
    pd.testing.assert_frame_equal(exported, clean)


@pytest.mark.parametrize(
    ("column", "factor", "message"),
    [
        ("flow", 100, "must be in m/s"),
        ("artery_diameter", 1e-3, "must be in mm"),
        ("ffr", 100, "not a fraction"),
        ("stenosis_diameter", 4, "wider than its artery"),
    ],
)
def test_wrong_units_are_refused(lesions, tmp_path, column, factor, message):
    lesions[column] *= factor
    with pytest.raises(InputError, match=message):
        coronary.index(study_of(lesions, tmp_path), tmp_path)


def test_new_patients_are_read_as_they_are(lesions, tmp_path):
    new = lesions[:3].drop(columns="ffr").assign(percent_stenosis=[70, 0.7, np.nan])
    table = coronary.index(study_of(new, tmp_path), tmp_path, labelled=False).table
    np.testing.assert_allclose(table["percent_stenosis"], [0.7, 0.7, 1 - 1.2 / 4.5])
    labelled = coronary.index(study_of(new.assign(label=["high risk", "0", "1"]), tmp_path), tmp_path)
    assert labelled.table["label"].tolist() == [1, 0, 1]
    assert labelled.classes == ("low risk", "high risk")
