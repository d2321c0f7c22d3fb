"""What MIMIC-IV says of a patient at the time of a study."""

import re
from collections.abc import Mapping

import duckdb
import pandas as pd

from fusionlens.errors import InputError
from fusionlens.sources.mimic_cxr.download import Download
from fusionlens.sources.mimic_tables import header, open_table

CATEGORIES = ("gender", "insurance", "marital_status", "ethnicity", "language")
_IN_ADMISSION = "admission"
_IN_EMERGENCY_STAY = "emergency stay"
_NEAR_ADMISSION = "nearest admission"
_NO_ADMISSION = "no admission"
RULES = (_IN_ADMISSION, _IN_EMERGENCY_STAY, _NEAR_ADMISSION, _NO_ADMISSION)
OLDEST = 91  # MIMIC-IV records every age over 89 as this

# By the start of `ethnicity` (release 1.0) or `race` (later). The first that fits wins.
_ETHNIC_GROUPS = {
    "UNKNOWN|UNABLE TO OBTAIN|PATIENT DECLINED": None,
    "WHITE|PORTUGUESE": "white",
    "BLACK": "black",
    "HISPANIC|SOUTH AMERICAN": "hispanic",
    "ASIAN": "asian",
    "AMERICAN INDIAN": "american indian or alaska native",
    "": "other",
}
# Release 3 divides what was "Other" before; joined again, the groups mean the same in every release.
_INSURERS = {"MEDICARE": "medicare", "MEDICAID": "medicaid", "": "other"}
_LANGUAGES = {"ENGLISH": "english", "": "other"}

# An admission begins in the emergency department, where many films are taken. Some end before they begin.
_ADMISSION = """
    WITH spans AS (
        SELECT *, least(edregtime, admittime) AS first, greatest(admittime, dischtime) AS last FROM admissions
    )
    SELECT row, insurance, marital_status, language, coalesce(race, ethnicity) AS ethnicity,
           greatest(epoch(first - taken), epoch(taken - last), 0) AS gap
    FROM studies JOIN spans USING (subject_id)
    WHERE taken IS NOT NULL AND first IS NOT NULL
    QUALIFY row_number() OVER (PARTITION BY row ORDER BY gap, first DESC, hadm_id) = 1
"""
_EMERGENCY_STAY = """
    SELECT row, race, gender FROM studies JOIN ed_stays USING (subject_id)
    WHERE taken BETWEEN intime AND outtime
    QUALIFY row_number() OVER (PARTITION BY row ORDER BY intime DESC, stay_id) = 1
"""


def demographics(
    connection: duckdb.DuckDBPyConnection, download: Download, studies: pd.DataFrame, *, nearest: bool = True
) -> pd.DataFrame:
    """For each of `studies` (subject_id, taken): age, `CATEGORIES`, `known` to MIMIC-IV, and which rule `matched`."""
    facts = pd.DataFrame(index=studies.index, columns=list(CATEGORIES), dtype="str")
    facts = facts.assign(age=float("nan"), known=False, matched=_NO_ADMISSION)
    if download.patients is None or download.admissions is None:
        return facts
    connection.register("studies", studies[["subject_id", "taken"]].reset_index(names="row"))

    columns = {"subject_id": "BIGINT", "gender": "VARCHAR", "anchor_age": "DOUBLE", "anchor_year": "DOUBLE"}
    patients = open_table(connection, download.patients, columns).df().set_index("subject_id")
    if patients.index.has_duplicates:
        raise InputError(f"{download.patients} has duplicate values of 'subject_id'.")
    patient = patients.reindex(studies["subject_id"]).set_axis(studies.index)
    facts["known"] = studies["subject_id"].isin(patients.index)
    facts["age"] = (patient["anchor_age"] + studies["taken"].dt.year - patient["anchor_year"]).clip(upper=OLDEST)
    facts["gender"] = patient["gender"].astype("str")

    columns = {
        **dict.fromkeys(("subject_id", "hadm_id"), "BIGINT"),
        **dict.fromkeys(("admittime", "dischtime", "edregtime"), "TIMESTAMP"),
        **dict.fromkeys(("insurance", "marital_status", "language", "race", "ethnicity"), "VARCHAR"),
    }
    open_table(connection, download.admissions, columns, optional=("race", "ethnicity")).create_view("admissions")
    if not {"race", "ethnicity"} & set(header(download.admissions)):
        raise InputError(f"{download.admissions} has neither a column 'race' nor a column 'ethnicity'.")
    admission = connection.sql(_ADMISSION).df().set_index("row")
    admission = admission if nearest else admission[admission["gap"] == 0]
    for column in CATEGORIES[1:]:
        facts[column] = admission[column].astype("str")
    facts.loc[admission.index, "matched"] = admission["gap"].eq(0).map({True: _IN_ADMISSION, False: _NEAR_ADMISSION})

    if download.ed_stays:
        columns = {"subject_id": "BIGINT", "stay_id": "BIGINT", "intime": "TIMESTAMP", "outtime": "TIMESTAMP"}
        answers = {"race": "VARCHAR", "gender": "VARCHAR"}
        open_table(connection, download.ed_stays, columns | answers, optional=answers).create_view("ed_stays")
        stay = connection.sql(_EMERGENCY_STAY).df().set_index("row")
        facts["gender"] = facts["gender"].fillna(stay["gender"].astype("str"))
        stay = stay[facts.loc[stay.index, "matched"] != _IN_ADMISSION]
        facts.loc[stay.index, "matched"] = _IN_EMERGENCY_STAY
        facts["ethnicity"] = stay["race"].astype("str").reindex(facts.index).fillna(facts["ethnicity"])

    return facts.assign(
        gender=facts["gender"].str.strip().str.upper(),
        marital_status=facts["marital_status"].str.strip().str.lower(),
        insurance=_grouped(facts["insurance"], _INSURERS),
        language=_grouped(facts["language"], _LANGUAGES),
        ethnicity=ethnic_groups(facts["ethnicity"]),
    )


def ethnic_groups(values: pd.Series) -> pd.Series:
    """MIMIC's many spellings of race as six groups. Unknown and declined are absent."""
    return _grouped(values, _ETHNIC_GROUPS)


def _grouped(values: pd.Series, groups: Mapping[str, str | None]) -> pd.Series:
    def group(value: str) -> str | None:
        return next(name for start, name in groups.items() if re.match(start, value.strip().upper()))

    return values.map({value: group(value) for value in values.dropna().unique()}).astype("str")
