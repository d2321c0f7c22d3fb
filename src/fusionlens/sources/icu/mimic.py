"""The ICU stays of MIMIC-III or MIMIC-IV, with the 17 SAPS-II features and a sepsis label."""

from pathlib import Path

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from fusionlens.errors import InputError
from fusionlens.sources.flow import Flow
from fusionlens.sources.icu import codes, saps
from fusionlens.sources.icu.events import Events
from fusionlens.sources.icu.stays import OLDEST, UNTIMED, IcuSettings, Stays
from fusionlens.sources.labels import Label
from fusionlens.sources.mimic_cxr.demographics import ethnic_groups
from fusionlens.sources.mimic_tables import connect, find_table, header, open_table, require_table
from fusionlens.sources.table_files import read_table

TABLES = (
    "icustays", "patients", "admissions", "services", "diagnoses_icd", "chartevents", "labevents", "outputevents",
)  # fmt: skip
_MARKS = ("sepsis3", "sepsis", "label")
_LABEL_NOTES = {
    "explicit": f"The label is a code for severe sepsis or septic shock, which misses many cases. {UNTIMED}",
    "angus": f"The label follows the Angus criteria: infection with organ dysfunction. {UNTIMED}",
    "sepsis3": "The label comes from the Sepsis-3 table, whatever the time of onset, which often lies in the window.",
}


def files(folder: Path, settings: IcuSettings) -> list[Path]:
    found = [find_table(folder, name) for name in (*TABLES, "procedures_icd")]
    return [file for file in (*found, settings.sepsis3 and folder / settings.sepsis3) if file and file.exists()]


def read_mimic(folder: Path, settings: IcuSettings, *, labelled: bool = True) -> Stays:
    """Each adult's first stay. For new patients, every stay, and a table that is not there leaves its inputs absent."""
    needed = TABLES if labelled else TABLES[:2]
    tables = {name: (require_table if name in needed else find_table)(folder, name) for name in TABLES}
    found = {name: file for name, file in tables.items() if file}
    release = "MIMIC-III" if "icustay_id" in header(found["icustays"]) else "MIMIC-IV"
    with connect() as connection:
        table = _stays(connection, found, release)
        if "admissions" in found:
            table = table.join(_admissions(connection, found), on="hadm_id")
        if "diagnoses_icd" in found:
            diagnoses = _coded(connection, found["diagnoses_icd"], table)
            table = table.assign(**codes.chronic_conditions(table["hadm_id"], diagnoses))
        flow = Flow(f"ICU stays in {release}", table)
        if labelled:
            flow.keep(~table["subject_id"].duplicated(), "Not the patient's first stay")
            flow.keep(flow.rows["age"] >= settings.adult_age, f"Under {settings.adult_age:g}, or of unknown age")
            if settings.sepsis3:
                septic = table["stay"].isin(_listed_stays(folder / settings.sepsis3, table["stay"]))
            else:
                septic = table["hadm_id"].isin(_coded_sepsis(connection, folder, flow, diagnoses, settings.label))
            table = flow.rows.assign(label=septic)
        else:
            young = table["age"] < settings.adult_age
            table["problem"] = np.where(young, "The model was made for adults, and this patient is younger.", "")
        table = table.join(_measurements(connection, found, table, release, settings.hours), on="stay")
    if labelled and settings.hours == 24:
        table["saps_ii"] = saps.saps_ii(table)
    table = table.assign(id=table["stay"].astype("str"), patient=table["subject_id"].astype("str"))
    origin = (
        f"The measurements come from the first {settings.hours} hours of each stay in {release}. The three chronic "
        "conditions come from discharge codes, which are not known at that time."
    )
    notes = (origin, _LABEL_NOTES[settings.label])
    return Stays(table.drop(columns=["stay", "subject_id", "hadm_id", "intime"]), tuple(flow.steps), notes)


def _coded_sepsis(
    connection: DuckDBPyConnection, folder: Path, flow: Flow, diagnoses: pd.DataFrame, label: str
) -> set[int]:
    """The septic admissions. Stays whose codes cannot tell are removed from `flow`."""
    flow.keep(flow.rows["hadm_id"].isin(diagnoses["hadm_id"]), "No discharge codes")
    if label == "explicit":
        return codes.admissions_with(diagnoses, codes.EXPLICIT)
    later = diagnoses.loc[diagnoses["version"] != 9, "hadm_id"]
    flow.keep(~flow.rows["hadm_id"].isin(later), "Coded in ICD-10, for which Angus is not defined")
    return codes.angus_admissions(diagnoses, _coded(connection, require_table(folder, "procedures_icd"), flow.rows))


def _stays(connection: DuckDBPyConnection, files: dict[str, Path], release: str) -> pd.DataFrame:
    """Every stay with the patient's age and sex, each patient's earliest first."""
    if release == "MIMIC-III":
        # Ages over 89 are stored as 300, which is more than a difference of nanosecond times can hold.
        stay, born, age = "icustay_id", {"dob": "TIMESTAMP"}, "date_diff('day', dob, intime) / 365.2425"
    else:
        stay, born = "stay_id", {"anchor_age": "DOUBLE", "anchor_year": "INTEGER"}
        age = "anchor_age + year(intime) - anchor_year"
    ids = {stay: "BIGINT", "subject_id": "BIGINT", "hadm_id": "BIGINT", "intime": "TIMESTAMP"}
    patients = open_table(connection, files["patients"], {"subject_id": "BIGINT", "gender": "VARCHAR", **born})
    joined = open_table(connection, files["icustays"], ids).join(patients, "subject_id", "left")
    table = joined.project(f"{stay} AS stay, subject_id, hadm_id, intime, {age} AS age, gender AS sex").df()
    if (bad := table[["stay", "subject_id", "intime"]].isna().any(axis=1) | table["stay"].duplicated(False)).any():
        raise InputError(
            f"{bad.sum()} rows of {files['icustays']} lack an id or `intime`, or repeat a stay.", table[bad]
        )
    table["age"] = table["age"].astype(float).pipe(lambda years: years.mask(years >= 90, OLDEST))
    table["sex"] = table["sex"].map({"F": "female", "M": "male"})
    return table.sort_values(["subject_id", "intime", "stay"], ignore_index=True)


def _admissions(connection: DuckDBPyConnection, files: dict[str, Path]) -> pd.DataFrame:
    columns = {"hadm_id": "BIGINT", "admission_type": "VARCHAR", "race": "VARCHAR", "ethnicity": "VARCHAR"}
    rows = open_table(connection, files["admissions"], columns, optional=("race", "ethnicity"))
    table = rows.project("hadm_id, admission_type, coalesce(race, ethnicity) AS race").df().set_index("hadm_id")
    found = pd.DataFrame({"race": ethnic_groups(table["race"])})
    if "services" in files:
        columns = {"hadm_id": "BIGINT", "transfertime": "TIMESTAMP", "curr_service": "VARCHAR"}
        services = open_table(connection, files["services"], columns)
        first = services.aggregate("hadm_id, arg_min(curr_service, (transfertime, curr_service)) AS service").df()
        surgical = table.index.isin(first.loc[first["service"].str.contains("SURG", na=False), "hadm_id"])
        planned = table["admission_type"].isin(("ELECTIVE", "SURGICAL SAME DAY ADMISSION"))
        found["admission_type"] = np.select([~surgical, planned], [saps.MEDICAL, saps.SCHEDULED], saps.UNSCHEDULED)
    return found


def _coded(connection: DuckDBPyConnection, file: Path, stays: pd.DataFrame) -> pd.DataFrame:
    """The diagnoses or procedures of the admissions in `stays`: hadm_id, version, code."""
    code = "icd9_code" if "icd9_code" in header(file) else "icd_code"
    columns = {"hadm_id": "BIGINT", code: "VARCHAR", "icd_version": "INTEGER"}
    rows = open_table(connection, file, columns, optional=["icd_version"] if code == "icd9_code" else [])
    rows = rows.join(connection.from_df(stays[["hadm_id"]]), "hadm_id", "semi").filter(f"{code} IS NOT NULL")
    return rows.project(f"hadm_id, coalesce(icd_version, 9) AS version, trim({code}) AS code").df()


def _listed_stays(file: Path, known: pd.Series) -> pd.Series:
    """The septic stays of a user's table: all that it lists, or those that a column of `_MARKS` marks."""
    table = read_table(file, ["stay_id"], optional=_MARKS, aliases={"stay_id": "icustay_id"})
    ids = table.numbers("stay_id")
    table.reject(ids.isna(), "no `stay_id`")
    if not ids.isin(known).any():
        raise InputError(f"None of the {len(ids):,} stays in {file} is in `icustays`. Is it from another release?")
    if not (column := next((name for name in _MARKS if name in table), None)):
        return ids
    marked = Label(column=column, positive=("1", "t"), negative=("0", "f")).read(table)
    table.reject(marked.isna(), f"an empty `{column}`")
    return ids[marked == 1]


def _measurements(
    connection: DuckDBPyConnection, files: dict[str, Path], stays: pd.DataFrame, release: str, hours: int
) -> pd.DataFrame:
    events = Events(connection, stays, release, hours)
    readers = {"outputevents": events.urine, "labevents": events.lab, "chartevents": events.chart}
    parts = [read(files[name]) for name, read in readers.items() if name in files]
    if {"labevents", "chartevents"} <= files.keys():
        parts.append(events.oxygenation())
    return pd.concat([pd.DataFrame(index=events.stays), *parts], axis=1)
