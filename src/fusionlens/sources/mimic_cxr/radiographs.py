"""The images and labels of MIMIC-CXR-JPG."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

from fusionlens.errors import InputError
from fusionlens.inputs.paths import file_sizes
from fusionlens.privacy import rows_text
from fusionlens.sources.mimic_cxr.download import Download, MimicSettings
from fusionlens.sources.mimic_tables import header, open_table

_IDS = {"subject_id": "BIGINT", "study_id": "BIGINT"}

# StudyTime is HHMMSS.fraction as a float, so 304.9 is 00:03:04. Without it, noon is never half a day out.
_IMAGES = """
    WITH timed AS (SELECT *, floor(coalesce(studytime, 120000))::BIGINT AS clock FROM metadata)
    SELECT dicom_id AS id, subject_id, study_id, upper(trim(viewposition)) AS view,
           try_strptime(studydate::BIGINT::VARCHAR, '%Y%m%d')
               + to_seconds(clock // 10000 * 3600 + clock // 100 % 100 * 60 + clock % 100) AS taken
    FROM timed ORDER BY subject_id, study_id, dicom_id
"""


def read_images(connection: duckdb.DuckDBPyConnection, download: Download, settings: MimicSettings) -> pd.DataFrame:
    """A row an image: id, subject_id, study_id, view, when it was `taken`, and its view's `preference` if wanted."""
    columns = {**_IDS, "dicom_id": "VARCHAR", "viewposition": "VARCHAR", "studydate": "DOUBLE", "studytime": "DOUBLE"}
    open_table(connection, download.metadata, columns).create_view("metadata")
    images = connection.sql(_IMAGES).df()
    if (empty := images[["id", *_IDS]].isna().any(axis=1)).any():
        extent = rows_text(empty, images["subject_id"].astype(float))
        raise InputError(f"In {download.metadata}, {extent} lack one of their ids.", images[empty])
    _refuse_duplicates(images, "id", download.metadata)
    order = {view.strip().upper(): place for place, view in enumerate(settings.views)}
    return images.assign(preference=images["view"].map(order).astype(float))


def read_labels(connection: duckdb.DuckDBPyConnection, download: Download, settings: MimicSettings) -> pd.Series:
    """By study: 1 present, 0 stated absent, -1 uncertain, NaN not mentioned. Some studies have no entry at all."""
    file = download.beside_metadata(settings.labeller)
    finding = settings.finding.strip().lower()
    findings = [name for name in header(file) if name not in _IDS]
    if finding not in findings and "study_id" in header(file):
        raise InputError(f"{file} has no finding {settings.finding!r}. It has: {', '.join(findings)}.")
    labels = open_table(connection, file, {"study_id": "BIGINT", finding: "DOUBLE"}).df()
    _refuse_duplicates(labels, "study_id", file)
    if not labels[finding].dropna().isin((1, 0, -1)).all():
        raise InputError(f"Column {settings.finding!r} of {file} holds values other than 1, 0, -1 and blank.")
    return labels.set_index("study_id")[finding]


def read_splits(connection: duckdb.DuckDBPyConnection, download: Download) -> pd.Series:
    """The official split of each image."""
    file = download.beside_metadata("split")
    splits = open_table(connection, file, {"dicom_id": "VARCHAR", "split": "VARCHAR"}).df()
    _refuse_duplicates(splits, "dicom_id", file)
    return splits.set_index("dicom_id")["split"].replace("validate", "validation")


def image_paths(images: pd.DataFrame, download: Download) -> pd.Series:
    """Where each image lies in the download: files/p10/p<subject_id>/s<study_id>/<dicom_id>.jpg."""
    patient = "p" + images["subject_id"].astype("str")
    study = "s" + images["study_id"].astype("str")
    folder = f"{download.metadata.parent}/files/" + patient.str[:3] + "/" + patient + "/" + study
    return folder + "/" + images["id"] + ".jpg"


def downloaded(paths: pd.Series) -> np.ndarray:
    """Which files are there. A download that was stopped can leave an empty one."""
    return file_sizes(paths.tolist()) > 0


def _refuse_duplicates(rows: pd.DataFrame, column: str, file: Path) -> None:
    if (twice := rows[column].duplicated(keep=False)).any():
        raise InputError(f"Some rows of {file} have a duplicate id.", rows[twice])
