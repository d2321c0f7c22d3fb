import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from fusionlens.errors import InputError
from fusionlens.simulation.icu import DRIVERS, simulate_stays
from fusionlens.simulation.stand_ins import write_stand_in
from fusionlens.sources.icu.saps import FEATURES
from fusionlens.study.loading import load_study
from fusionlens.workflows.ingest import read_index


def read(source=None, labelled=True, **settings):
    return read_index(load_study("sepsis", {"source": source, **settings}), source, labelled=labelled)


def fields(index):
    return index.table[[field for name, spec in index.inputs.items() for field in spec.fields(name)]]


def test_with_no_source_the_stays_are_simulated_and_only_the_drivers_matter():
    found = read(data={"simulated_stays": 20_000})
    assert found.simulated
    assert tuple(found.inputs) == FEATURES
    assert {name for name, share in found.truth.items() if share} == set(DRIVERS)
    levels = np.log(fields(found).select_dtypes("number")).T.groupby(lambda field: field.split(".")[0]).mean().T
    fit = LogisticRegression().fit(((levels - levels.mean()) / levels.std()).fillna(0), found.table["label"])
    np.testing.assert_allclose(fit.coef_[0], [DRIVERS.get(name, 0) for name in levels], atol=0.15)


def test_more_simulated_stays_leave_the_earlier_ones_alone():
    pd.testing.assert_frame_equal(simulate_stays(1500)[:700], simulate_stays(700))


def test_the_mimic_stand_in_reads_back_as_the_stays_it_was_made_from(tmp_path):
    found, expected = read(write_stand_in("sepsis", tmp_path)), read(data={"simulated_stays": 300})
    assert found.simulated
    assert found.flow[1].removed == 43
    expected.table.loc[
        expected.table["glasgow_coma_scale"].isna() & expected.table["pao2_fio2"].notna(), FEATURES[0]
    ] = 15
    pd.testing.assert_frame_equal(fields(found), fields(expected), check_dtype=False)
    assert list(found.table["label"]) == list(expected.table["label"])


def test_the_physionet_stand_in_reads_back_too(tmp_path):
    found = read(write_stand_in("sepsis_physionet", tmp_path, patients=100))
    expected = simulate_stays(100).iloc[found.table["id"].str[1:].astype(int) - 100_001]
    assert found.simulated
    assert 50 < len(expected) < 100
    columns = ["heart_rate.max", "bilirubin.min", "label"]
    np.testing.assert_array_equal(found.table[columns], expected[columns])


def test_new_patients_in_a_table(tmp_path):
    text = "ID;Heart rate;temperature_max;Sodium.min;AIDS\nbed 1;120;39,5;131;no\nbed 2;;;low;\n"
    (tmp_path / "patients.csv").write_text(text)
    found = read(tmp_path, labelled=False)
    assert list(found.inputs) == ["heart_rate", "temperature", "sodium", "aids"]
    assert list(found.table.loc[0, ["heart_rate.min", "heart_rate.max", "temperature.max"]]) == [120, 120, 39.5]
    assert found.table.loc[0, "sodium.min"] == 131
    assert "not a number" in found.table.loc[1, "problem"]


def test_a_labelled_table_is_a_source(tmp_path):
    expected = read(data={"simulated_stays": 300})
    expected.table.to_csv(tmp_path / "stays.csv", index=False)
    found = read(tmp_path)
    pd.testing.assert_frame_equal(fields(found), fields(expected))
    assert list(found.table["label"]) == list(expected.table["label"])


def test_a_source_that_is_none_of_the_kinds_is_never_replaced_by_a_simulation(tmp_path):
    with pytest.raises(InputError, match="is not MIMIC-III or MIMIC-IV"):
        read(tmp_path)


def test_settings_that_a_source_cannot_honour_are_refused(tmp_path):
    write_stand_in("sepsis_physionet", tmp_path, patients=10)
    with pytest.raises(InputError, match="is for MIMIC"):
        read(tmp_path, data={"label": "angus"})
    with pytest.raises(InputError, match="No ICU source has an input 'hart_rate'"):
        read(tmp_path, inputs={"hart_rate": {"kind": "number"}})
    with pytest.raises(InputError, match="`columns` of input 'heart_rate'"):
        read(tmp_path, inputs={"heart_rate": {"columns": ["mean"]}})
