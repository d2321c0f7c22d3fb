import shutil

import numpy as np
import pandas as pd
import pytest

from fusionlens.errors import InputError
from fusionlens.simulation.stand_ins.physionet import HEADER
from fusionlens.study.loading import load_study
from fusionlens.workflows.ingest import read_index


def record(folder, name, hours=30, onset=99, first=1, **columns):
    rows = pd.DataFrame({"ICULOS": np.arange(first, hours + 1)})
    rows = rows.assign(HR=60 + rows["ICULOS"], Age=50, SepsisLabel=1 * (rows["ICULOS"] >= onset))
    rows = rows.assign(**{column: pd.Series(values) for column, values in columns.items()})
    folder.mkdir(exist_ok=True)
    rows.reindex(columns=HEADER.split("|")).to_csv(folder / f"{name}.psv", sep="|", na_rep="NaN", index=False)
    return folder / f"{name}.psv"


def read(source, labelled=True, **data):
    return read_index(load_study("sepsis", {"source": source, "data": data}), source, labelled=labelled)


def test_one_window_for_everyone(tmp_path):
    record(tmp_path, "healthy", hours=24)
    record(tmp_path, "later", hours=200, onset=25)
    record(tmp_path, "inside", onset=24)
    record(tmp_path, "short", hours=23)
    record(tmp_path, "unseen", first=26)
    found = read(tmp_path)
    assert found.table.set_index("id")["label"].to_dict() == {"healthy": 0, "later": 1}
    assert list(found.table["heart_rate.max"]) == [84, 84]
    assert [step.removed for step in found.flow] == [0, 1, 1, 1]
    assert list(found.inputs) == ["heart_rate", "age"]
    assert list(read(tmp_path, hours=12).table["heart_rate.max"]) == [72] * 4


def test_units_and_junk(tmp_path):
    record(tmp_path, "p1", FiO2=[-50, 0.4, 4000, 2, 60], Calcium=[1.2, 8.5], Age=[100], HospAdmTime=[-3], Gender=[0])
    row = read(tmp_path).table.iloc[0]
    assert list(row[["fio2.min", "fio2.max", "calcium.min", "ionised_calcium.max"]]) == [40, 60, 8.5, 1.2]
    assert list(row[["age", "hours_before_icu", "sex"]]) == [91.4, 3, "female"]


def test_new_patients_are_all_kept_and_a_short_or_broken_record_is_flagged(tmp_path):
    record(tmp_path, "a", onset=1)
    record(tmp_path, "b", hours=10)
    record(tmp_path, "c", HR=["fast"])
    (tmp_path / "d.psv").write_text("")
    table = read(tmp_path, labelled=False).table
    assert "label" not in table
    assert table["problem"][0] == ""
    assert "ends after 10 hours" in table["problem"][1]
    assert "'HR' that is not a number" in table["problem"][2]
    assert table["problem"][3]
    np.testing.assert_array_equal(table["heart_rate.max"], [84, 70, np.nan, np.nan])


def test_a_broken_record_stops_training_without_naming_the_patient(tmp_path):
    record(tmp_path, "p100007", HR=["fast"])
    with pytest.raises(InputError, match="not a number") as raised:
        read(tmp_path)
    assert "p100007" not in str(raised.value)
    assert list(raised.value.rows["id"]) == ["p100007"]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.lower().replace("|", ";").replace(".", ","),
        lambda text: "Hourly record\n\n" + text.replace("NaN", "") + "\n\n",
    ],
)
def test_a_record_saved_another_way_reads_the_same(tmp_path, change):
    record(tmp_path, "a")
    file = record(tmp_path, "b", Temp=[36.5, 38.25])
    expected = read(tmp_path).table
    file.write_text(change(file.read_text()), encoding="utf-8", newline="")
    pd.testing.assert_frame_equal(read(tmp_path).table, expected)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_beside_its_files_counts_once_and_must_agree(tmp_path, kind):
    record(tmp_path / "set", "a")
    archive = shutil.make_archive(tmp_path / "records", kind, tmp_path / "set")
    pd.testing.assert_frame_equal(read(tmp_path).table, read(tmp_path / archive).table)
    record(tmp_path / "set", "a", hours=40)
    with pytest.raises(InputError, match="same file name"):
        read(tmp_path)
    (tmp_path / archive).write_bytes((tmp_path / archive).read_bytes()[:150])
    with pytest.raises(InputError, match="damaged"):
        read(tmp_path / archive)


def test_the_real_stays(real_data):
    folder = real_data / "physionet2019_sepsis"
    found = read(folder)
    assert (found.flow[0].left, found.table["label"].sum()) == (9271, 281)
    hourly = pd.read_csv(folder / "psv_sample" / "p100001.psv", sep="|").query("ICULOS <= 24")
    assert found.table.loc[0, "heart_rate.max"] == hourly["HR"].max()
