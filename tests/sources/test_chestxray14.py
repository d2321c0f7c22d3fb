import pandas as pd

from fusionlens.simulation.stand_ins import write_stand_in
from fusionlens.sources import table
from fusionlens.study.loading import load_study


def test_the_shipped_study_takes_both_of_nihs_names_for_sex(tmp_path):
    folder = write_stand_in("chestxray14", tmp_path / "nih", patients=12)
    file = folder / "Data_Entry_2017_v2020.csv"
    entries = pd.read_csv(file)
    sexes = entries.filter(["Patient Gender", "Patient Sex"]).squeeze()
    for name in ("Patient Gender", "Patient Sex"):
        entries.rename(columns={sexes.name: name}).to_csv(file, index=False)
        rows = table.index(load_study("chestxray14", {"source": folder}), tmp_path)
        assert rows.table["sex"].tolist() == sexes.tolist()
