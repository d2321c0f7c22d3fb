import pandas as pd

from fusionlens.sources.mimic_cxr.demographics import demographics, ethnic_groups
from fusionlens.sources.mimic_cxr.download import Download
from fusionlens.sources.mimic_tables import connect


def test_ethnic_groups_of_every_release():
    groups = {
        "white": ["WHITE", "WHITE - BRAZILIAN", "PORTUGUESE"],
        "black": ["BLACK/AFRICAN", "BLACK/AFRICAN AMERICAN", "BLACK/CARIBBEAN ISLAND"],
        "hispanic": ["HISPANIC/LATINO", "HISPANIC OR LATINO", "HISPANIC/LATINO - COLUMBIAN", "SOUTH AMERICAN"],
        "asian": ["ASIAN", "ASIAN - ASIAN INDIAN"],
        "american indian or alaska native": ["AMERICAN INDIAN/ALASKA NATIVE"],
        "other": ["OTHER", "MULTIPLE RACE/ETHNICITY", "NATIVE HAWAIIAN OR OTHER PACIFIC ISLANDER"],
        "absent": ["UNKNOWN", "UNABLE TO OBTAIN", "PATIENT DECLINED TO ANSWER", None],
    }
    for group, values in groups.items():
        assert set(ethnic_groups(pd.Series(values, dtype="str")).fillna("absent")) == {group}


def test_the_real_demo_against_a_plain_loop(real_data):
    files = [real_data / "mimic_iv_demo/hosp" / f"{name}.csv.gz" for name in ("patients", "admissions")]
    patients = pd.read_csv(files[0], index_col="subject_id")
    stays = pd.read_csv(files[1], parse_dates=["admittime", "dischtime", "edregtime"])
    stays["start"] = stays[["admittime", "edregtime"]].min(axis=1)
    times = [stays["start"] + pd.Timedelta(minutes=1), stays["dischtime"] + pd.Timedelta(days=40)]
    studies = pd.concat([stays[["subject_id"]].assign(taken=taken) for taken in times], ignore_index=True)
    with connect() as connection:
        found = demographics(connection, Download(None, *files, None), studies).fillna("").to_dict("records")

    by_patient = {patient: own.to_dict("records") for patient, own in stays.groupby("subject_id")}
    for (patient, taken), ours in zip(studies.itertuples(index=False), found, strict=True):
        own, person = by_patient[patient], patients.loc[patient]
        within = [stay for stay in own if stay["start"] <= taken <= stay["dischtime"]]
        if within:
            stay = max(within, key=lambda stay: stay["start"])
        else:
            stay = min(own, key=lambda stay: min(abs(stay["start"] - taken), abs(stay["dischtime"] - taken)))
        assert ours["matched"] == ("admission" if within else "nearest admission")
        assert ours["age"] == min(person["anchor_age"] + taken.year - person["anchor_year"], 91)
        assert (ours["gender"], ours["insurance"]) == (person["gender"], stay["insurance"].lower())
        assert ours["marital_status"] == ("" if pd.isna(stay["marital_status"]) else stay["marital_status"].lower())
        assert (ours["ethnicity"] == "black") == stay["race"].startswith("BLACK")
    assert len(found) == 550
