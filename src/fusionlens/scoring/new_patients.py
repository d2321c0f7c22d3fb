"""Read other patients as a stored model's study read its own."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import pandas as pd

from fusionlens.auditing.stored import StoredAudit
from fusionlens.cohort import Cohort, assemble
from fusionlens.errors import InputError
from fusionlens.inputs.imaging.cache import prepare_images
from fusionlens.study import ImageInput, Study
from fusionlens.study.loading import amended
from fusionlens.study.schema import DataSettings
from fusionlens.workflows.ingest import read_index, source_of

Patients: TypeAlias = str | Path | pd.DataFrame
Changes: TypeAlias = Mapping[str, Any] | None  # nested settings, laid over the model's study for these patients

# A source's settings that shape a training cohort. Other patients are in no split, and are all wanted.
_TRAINING_ONLY = ("split", "official_split", "balance")


def watched(audited: StoredAudit, new: str | Path | None, changes: Changes = None) -> Iterable[Path]:
    """The files that tell whether these patients have changed."""
    study = _study_of(audited, new, changes)
    return source_of(study).files(study)


def read_patients(
    audited: StoredAudit, new: str | Path | None, work: Path, scratch: Path, *, labelled: bool, changes: Changes = None
) -> Cohort:
    """The source keeps costly results in `work`. `scratch` takes the decoded images, and must outlive the cohort."""
    return _read(audited, _study_of(audited, new, changes), work, scratch, labelled)


@contextmanager
def arriving(
    audited: StoredAudit, new: Patients, *, labelled: bool, images: str | Path = ".", changes: Changes = None
) -> Iterator[Cohort]:
    """The patients of a path, or of a data frame whose image paths start at the folder `images`.

    Their decoded images are deleted afterwards.
    """
    with TemporaryDirectory() as folder:
        work = Path(folder)
        frame = isinstance(new, pd.DataFrame)
        study = _study_of_frame(audited, new, Path(images), work) if frame else _study_of(audited, new, changes)
        yield _read(audited, study, work, work, labelled)


def _read(audited: StoredAudit, study: Study, work: Path, scratch: Path, labelled: bool) -> Cohort:
    index = read_index(study, work, labelled=labelled)
    if labelled and index.classes != audited.model.fitted.classes:
        found, known = (", ".join(classes) for classes in (index.classes, audited.model.fitted.classes))
        raise InputError(f"The cohort's classes are {found}, but the model's are {known}.")
    return assemble(index, prepare_images(index, scratch / "images", strict=labelled))


def _study_of(audited: StoredAudit, new: str | Path | None, changes: Changes = None, **settings: str) -> Study:
    if new is None:
        raise InputError("Name the patients' file or folder: add `new=<path>` to --params.")
    study, path = amended(audited.model.study, changes or {}), Path(str(new)).expanduser().resolve()
    if not path.exists():
        raise InputError(f"{new} does not exist.")
    data = study.data.model_dump(exclude=set(_TRAINING_ONLY))
    if (table := Path(data.get("table") or "")).is_absolute() or ".." in table.parts:
        data["table"] = table.name  # a path that leaves the folder would lead back to the study's own patients
    return study.model_copy(update={"source": path, "data": DataSettings(**data | settings)})


def _study_of_frame(audited: StoredAudit, frame: pd.DataFrame, images: Path, work: Path) -> Study:
    """The frame goes through a file, so that it is read by the very rules that the study's own table was."""
    study, file = audited.model.study, work / "patients.parquet"
    frame = frame.astype(dict.fromkeys(frame.columns[frame.dtypes == "object"], "string")).rename(columns=str)
    if study.data.kind != "table":  # such a source looks for images beside its table
        paths = [spec.column or name for name, spec in study.inputs.items() if isinstance(spec, ImageInput)]
        for column in frame.columns.intersection(paths):
            frame[column] = frame[column].map(lambda path: str(images.resolve() / path), na_action="ignore")
    frame.to_parquet(file, index=False)
    return _study_of(audited, images, table=str(file)) if study.data.kind == "table" else _study_of(audited, file)
