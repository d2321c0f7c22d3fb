"""A stand-in for MIMIC-CXR-JPG and MIMIC-IV, with the awkward values of the real ones."""

from pathlib import Path

import numpy as np
import pandas as pd

from fusionlens.progress import progress
from fusionlens.simulation.stand_ins.chest import draw_chest, save_picture

FINDINGS = (
    "Atelectasis", "Cardiomegaly", "Consolidation", "Edema", "Enlarged Cardiomediastinum", "Fracture", "Lung Lesion",
    "Lung Opacity", "No Finding", "Pleural Effusion", "Pleural Other", "Pneumonia", "Pneumothorax", "Support Devices",
)  # fmt: skip
_RACES = {
    "WHITE": 9, "WHITE - RUSSIAN": 1, "BLACK/AFRICAN AMERICAN": 3, "BLACK/CAPE VERDEAN": 1, "ASIAN - CHINESE": 1,
    "HISPANIC/LATINO - PUERTO RICAN": 1, "HISPANIC OR LATINO": 1, "AMERICAN INDIAN/ALASKA NATIVE": 0.5, "OTHER": 1,
    "UNKNOWN": 1, "PATIENT DECLINED TO ANSWER": 0.5,
}  # fmt: skip
_HOUR = pd.Timedelta(hours=1)


def write(folder: Path, patients: int, seed: int) -> None:
    """Write the tables of both data sets, and about four radiographs for each patient."""
    rng = np.random.default_rng(seed)
    images = write_tables(
        folder, rng, patients=patients, studies=2 * patients, images=4 * patients, admissions=2 * patients
    )
    downloaded = images[rng.random(len(images)) < 0.97]  # the download is not quite finished
    for image in progress(downloaded.to_dict("records"), "Drawing radiographs"):
        lateral = image["ViewPosition"] in ("LATERAL", "LL")
        pixels = draw_chest(image["enlarged"], rng, (image["Rows"], image["Columns"]), lateral=lateral)
        save_picture(pixels, image["path"])


def write_tables(
    folder: Path, rng: np.random.Generator, *, patients: int, studies: int, images: int, admissions: int
) -> pd.DataFrame:
    """Write the tables of both data sets, and return the images with the `path` at which each belongs."""
    cxr = folder / "mimic-cxr-jpg/2.1.0"
    hosp = folder / "mimiciv/3.1/hosp"
    people = _people(rng, patients)
    visits = people.iloc[_each_at_least_once(rng, patients, studies)].reset_index(drop=True)
    visits = visits.assign(study_id=50_000_000 + rng.choice(10**7, studies, replace=False), taken=_times(rng, visits))
    films = _films(rng, visits, images)
    metadata = ["dicom_id", "subject_id", "study_id", "PerformedProcedureStepDescription", "ViewPosition"]
    tables = {
        cxr / "mimic-cxr-2.0.0-metadata": films[[*metadata, "Rows", "Columns", "StudyDate", "StudyTime"]],
        cxr / "mimic-cxr-2.0.0-split": films[["dicom_id", "study_id", "subject_id", "split"]],
        cxr / "mimic-cxr-2.0.0-chexpert": _labels(rng, visits),
        cxr / "mimic-cxr-2.0.0-negbio": _labels(rng, visits),
        hosp / "patients": people.loc[~people["withdrawn"], "subject_id":"dod"],
        hosp / "admissions": _admissions(rng, visits[visits["admitted"]], admissions),
    }
    for path, table in tables.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(f"{path}.csv.gz", index=False, compression={"method": "gzip", "compresslevel": 1, "mtime": 0})
    ids = films[["subject_id", "study_id", "dicom_id"]].astype(str).to_numpy()
    return films.assign(
        path=[cxr / f"files/p{patient[:2]}/p{patient}/s{study}/{image}.jpg" for patient, study, image in ids]
    )


def _each_at_least_once(rng: np.random.Generator, owners: int, count: int) -> np.ndarray:
    """`count` random positions below `owners`, among which each occurs."""
    return np.concatenate([np.arange(owners), rng.integers(owners, size=count - owners)])


def _draw(rng: np.random.Generator, weights: dict[str, float], count: int) -> np.ndarray:
    """`count` random keys of `weights`, each as likely as its weight says."""
    return rng.choice(list(weights), count, p=np.array(list(weights.values())) / sum(weights.values()))


def _people(rng: np.random.Generator, count: int) -> pd.DataFrame:
    """A row a patient: the columns of MIMIC-IV's `patients` up to `dod`, then what other tables draw on."""
    age = rng.integers(18, 96, count)
    withdrawn = rng.random(count) < 0.02
    withdrawn[0] = False  # so that the table of patients is never empty
    return pd.DataFrame(
        {
            "subject_id": 10_000_000 + rng.choice(10**7, count, replace=False),
            "gender": rng.choice(["F", "M"], count),
            "anchor_age": np.where(age > 89, 91, age),
            "anchor_year": rng.integers(2110, 2200, count),
            "anchor_year_group": rng.choice(["2008 - 2010", "2011 - 2013", "2014 - 2016"], count),
            "dod": "",
            "withdrawn": withdrawn,
            "admitted": (rng.random(count) < 0.85) & ~withdrawn,
            "enlarged": rng.random(count) < 1 / (1 + np.exp(-(age - 48) / 20)),
            "split": _draw(rng, {"train": 6, "validate": 2, "test": 2}, count),
            "insurance": np.where(
                age >= 65, "Medicare", _draw(rng, {"Private": 5, "Medicaid": 3, "Other": 1, "": 1}, count)
            ),
            "language": _draw(rng, {"English": 8, "Spanish": 1, "": 1}, count),
            "marital_status": _draw(rng, {"MARRIED": 4, "SINGLE": 3, "WIDOWED": 1, "DIVORCED": 1, "": 0.5}, count),
            "race": _draw(rng, _RACES, count),
        }
    )


def _times(rng: np.random.Generator, rows: pd.DataFrame) -> np.ndarray:
    """A time within four years of the start of each row's anchor year."""
    start = (rows["anchor_year"].to_numpy() - 1970).astype("datetime64[Y]").astype("datetime64[s]")
    return start + rng.integers(4 * 365 * 86_400, size=len(rows)).astype("timedelta64[s]")


def _films(rng: np.random.Generator, visits: pd.DataFrame, count: int) -> pd.DataFrame:
    """A row an image. The first image of each visit is frontal."""
    films = visits.iloc[_each_at_least_once(rng, len(visits), count)].reset_index(drop=True)
    first_views = _draw(rng, {"PA": 8, "AP": 2}, count)
    further_views = _draw(rng, {"LATERAL": 10, "LL": 4, "PA": 2, "AP": 2, "": 2, "PA LLD": 0.2}, count)
    taken = films["taken"].dt
    portrait = rng.random(count) < 0.7
    return films.assign(
        dicom_id=[rng.bytes(20).hex("-", 4) for _ in range(count)],
        PerformedProcedureStepDescription=_draw(rng, {"CHEST (PA AND LAT)": 8, "CHEST, PORTABLE": 1, "": 1}, count),
        ViewPosition=np.where(np.arange(count) < len(visits), first_views, further_views),
        Rows=np.where(portrait, 306, 254),
        Columns=np.where(portrait, 254, 306),
        StudyDate=taken.year * 10_000 + taken.month * 100 + taken.day,
        StudyTime=(taken.hour * 10_000 + taken.minute * 100 + taken.second + rng.integers(1000, size=count) / 1000),
    ).sort_values(["subject_id", "study_id", "dicom_id"])


def _labels(rng: np.random.Generator, visits: pd.DataFrame) -> pd.DataFrame:
    """A labeller's table, a row a visit: 1 is present, 0 absent, -1 uncertain, and empty not mentioned."""
    count = len(visits)
    values = [1.0, 0.0, -1.0, np.nan]
    labels = {finding: rng.choice(values, count, p=[0.1, 0.1, 0.05, 0.75]) for finding in FINDINGS}
    reading = (visits["enlarged"] ^ (rng.random(count) < 0.03)).astype(float)
    labels["Cardiomegaly"] = np.where(rng.random(count) < 0.85, reading, rng.choice(values[2:], count))
    labels["No Finding"] = np.where((np.array(list(labels.values())) == 1).any(axis=0), np.nan, 1.0)
    return visits[["subject_id", "study_id"]].assign(**labels)[rng.random(count) > 0.01]


def _admissions(rng: np.random.Generator, visits: pd.DataFrame, count: int) -> pd.DataFrame:
    """Hospital stays. Half begin around a study, often some hours after it was taken in the emergency department."""
    count = count if len(visits) else 0
    stays = visits.iloc[rng.integers(max(len(visits), 1), size=count)].reset_index(drop=True)
    before_study = stays["taken"] - rng.integers(1, 12, count) * _HOUR
    arrival = before_study.where(rng.random(count) < 0.5, _times(rng, stays))
    admitted = arrival + rng.integers(1, 10, count) * _HOUR
    return pd.DataFrame(
        {
            "subject_id": stays["subject_id"],
            "hadm_id": 20_000_000 + rng.choice(10**7, count, replace=False),
            "admittime": admitted,
            "dischtime": admitted + rng.integers(-5, 240, count) * _HOUR,
            "deathtime": "",
            "admission_type": "EW EMER.",
            "admission_location": _draw(rng, {"EMERGENCY ROOM": 9, "WALK-IN, SELF REFERRAL": 1}, count),
            "insurance": stays["insurance"],
            "language": stays["language"],
            "marital_status": stays["marital_status"].where(rng.random(count) < 0.95, "WIDOWED"),
            "race": stays["race"],
            "edregtime": arrival.where(rng.random(count) < 0.8),
            "hospital_expire_flag": 0,
        }
    )
