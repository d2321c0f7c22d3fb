"""The ICU stays of MIMIC-III or MIMIC-IV, with the 17 SAPS-II features and a sepsis label."""

from pathlib import Path

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from fusionlens.errors import InputError
from fusionlens.privacy import rows_text
from fusionlens.sources.flow import Flow
from fusionlens.sources.icu import codes, saps
from fusionlens.sources.icu.events import Events
from fusionlens.sources.icu.stays import OLDEST, UNTIMED, IcuSettings, Stays
from fusionlens.sources.labels import Label
from fusionlens.sources.mimic_cxr.demographics import ethnic_groups
from fusionlens.sources.mimic_tables import connect, find_mimic_table, header, open_table, require_table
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
    """Every file that `read_mimic` may read."""
    tables = [find_mimic_table(folder, name) for name in (*TABLES, "procedures_icd")]
    if settings.sepsis3:
        tables.append(folder / settings.sepsis3)
    return [file for file in tables if file and file.exists()]


def read_mimic(folder: Path, settings: IcuSettings, *, labelled: bool = True) -> Stays:
    """Each adult's first stay. For new patients, every stay, and a table that is not there leaves its inputs absent."""
    needed = TABLES if labelled else ("icustays", "patients")
    tables = {}
    for name in TABLES:
        file = require_table(folder, name) if name in needed else find_mimic_table(folder, name)
        if file:
            tables[name] = file
    release = "MIMIC-III" if "icustay_id" in header(tables["icustays"]) else "MIMIC-IV"
    with connect() as connection:
        table = _stays(connection, tables, release)
        if "admissions" in tables:
            table = table.join(_admissions(connection, tables), on="hadm_id")
        if "diagnoses_icd" in tables:
            diagnoses = _coded(connection, tables["diagnoses_icd"], table)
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
        table = table.join(_measurements(connection, tables, table, release, settings.hours), on="stay")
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
        stay = "icustay_id"
        born = {"dob": "TIMESTAMP"}
        age = "date_diff('day', dob, intime) / 365.2425"
    else:
        stay = "stay_id"
        born = {"anchor_age": "DOUBLE", "anchor_year": "INTEGER"}
        age = "anchor_age + year(intime) - anchor_year"
    ids = {stay: "BIGINT", "subject_id": "BIGINT", "hadm_id": "BIGINT", "intime": "TIMESTAMP"}
    patients = open_table(connection, files["patients"], {"subject_id": "BIGINT", "gender": "VARCHAR", **born})
    joined = open_table(connection, files["icustays"], ids).join(patients, "subject_id", "left")
    table = joined.project(f"{stay} AS stay, subject_id, hadm_id, intime, {age} AS age, gender AS sex").df()
    incomplete = table[["stay", "subject_id", "intime"]].isna().any(axis=1)
    faulty = incomplete | table["stay"].duplicated(keep=False)
    if faulty.any():
        extent = rows_text(faulty, table["subject_id"].astype(float))
        message = f"In {files['icustays']}, {extent} lack an id or `intime`, or repeat a stay."
        raise InputError(message, table[faulty])
    years = table["age"].astype(float)
    table["age"] = years.mask(years >= 90, OLDEST)
    table["sex"] = table["sex"].map({"F": "female", "M": "male"})
    return table.sort_values(["subject_id", "intime", "stay"], ignore_index=True)


def _admissions(connection: DuckDBPyConnection, files: dict[str, Path]) -> pd.DataFrame:
    """The race and, if `services` is there, the SAPS-II type of each admission."""
    columns = {"hadm_id": "BIGINT", "admission_type": "VARCHAR", "race": "VARCHAR", "ethnicity": "VARCHAR"}
    rows = open_table(connection, files["admissions"], columns, optional=("race", "ethnicity"))
    table = rows.project("hadm_id, admission_type, coalesce(race, ethnicity) AS race").df().set_index("hadm_id")
    admissions = pd.DataFrame({"race": ethnic_groups(table["race"])})
    if "services" in files:
        columns = {"hadm_id": "BIGINT", "transfertime": "TIMESTAMP", "curr_service": "VARCHAR"}
        services = open_table(connection, files["services"], columns)
        first = services.aggregate("hadm_id, arg_min(curr_service, (transfertime, curr_service)) AS service").df()
        surgical = table.index.isin(first.loc[first["service"].str.contains("SURG", na=False), "hadm_id"])
        planned = table["admission_type"].isin(("ELECTIVE", "SURGICAL SAME DAY ADMISSION"))
        admissions["admission_type"] = np.select([~surgical, planned], [saps.MEDICAL, saps.SCHEDULED], saps.UNSCHEDULED)
    return admissions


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
        raise InputError(f"None of the stays in {file} is in `icustays`. Is it from another release?")
    if not (column := next((name for name in _MARKS if name in table), None)):
        return ids
    marked = Label(column=column, positive=("1", "t"), negative=("0", "f"), allow_unused=True).read(table)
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
