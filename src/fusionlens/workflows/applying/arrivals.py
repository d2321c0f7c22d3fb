"""Find a stored model, and read other patients as its study read its own."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from fusionlens.cohort import Cohort, assemble
from fusionlens.errors import InputError
from fusionlens.sources.image_cache import prepare_images
from fusionlens.storage.records import RECORD
from fusionlens.storage.versions import LATEST, Versions
from fusionlens.study import ImageInput, Study
from fusionlens.workflows.audited import Audited
from fusionlens.workflows.ingest import read_index, source_of

StoredModel = Audited | str | Path
Patients = str | Path | pd.DataFrame


def find_model(model: StoredModel) -> Audited:
    """An audited model, its folder, or a study's name, which stands for its last finished audit."""
    if isinstance(model, Audited):
        return model
    if (Path(model) / RECORD).is_file():
        return Audited.load(model)
    audits = Path(os.environ.get("FUSIONLENS_DATA", "data"), "06_models", model, "audited_model")
    if folder := Versions(audits).pointed(LATEST):
        return Audited.load(folder)
    raise InputError(f"{str(model)!r} is neither the folder of an audited model nor a study with a finished audit.")


def watched(audited: Audited, new: str | Path | None) -> Iterable[Path]:
    """The files that tell whether these patients have changed."""
    study = _study_of(audited, new)
    return source_of(study).files(study)


def read_patients(audited: Audited, new: str | Path | None, work: Path, *, labelled: bool) -> Cohort:
    """`work` takes the decoded images, and must outlive the cohort."""
    return _read(audited, _study_of(audited, new), work, labelled)


@contextmanager
def arriving(audited: Audited, new: Patients, *, labelled: bool, images: str | Path = ".") -> Iterator[Cohort]:
    """The patients of a path, or of a data frame whose image paths start at the folder `images`.

    Their decoded images are deleted afterwards.
    """
    with TemporaryDirectory() as folder:
        work = Path(folder)
        frame = isinstance(new, pd.DataFrame)
        study = _study_of_frame(audited, new, Path(images), work) if frame else _study_of(audited, new)
        yield _read(audited, study, work, labelled)


def _read(audited: Audited, study: Study, work: Path, labelled: bool) -> Cohort:
    index = read_index(study, work, labelled=labelled)
    if labelled and index.classes != audited.model.fitted.classes:
        found, known = (", ".join(classes) for classes in (index.classes, audited.model.fitted.classes))
        raise InputError(f"The cohort's classes are {found}, but the model's are {known}.")
    return assemble(index, prepare_images(index, work / "images", strict=labelled))


def _study_of(audited: Audited, new: str | Path | None, **settings: str) -> Study:
    if new is None:
        raise InputError("Name the patients' file or folder: add `new=<path>` to --params.")
    study, path = audited.model.study, Path(str(new)).expanduser().resolve()
    if not path.exists():
        raise InputError(f"{new} does not exist.")
    # Other patients are in no split, so their table need not have that column.
    data = study.data.model_copy(update={"split": None, **settings}) if study.data.kind == "table" else study.data
    return study.model_copy(update={"source": path, "data": data})


def _study_of_frame(audited: Audited, frame: pd.DataFrame, images: Path, work: Path) -> Study:
    """The frame goes through a file, so that it is read by the very rules that the study's own table was."""
    study, file = audited.model.study, work / "patients.parquet"
    frame = frame.astype(dict.fromkeys(frame.columns[frame.dtypes == "object"], "string")).rename(columns=str)
    if study.data.kind != "table":  # such a source looks for images beside its table
        paths = [spec.column or name for name, spec in study.inputs.items() if isinstance(spec, ImageInput)]
        for column in frame.columns.intersection(paths):
            frame[column] = frame[column].map(lambda path: str(images.resolve() / path), na_action="ignore")
    frame.to_parquet(file, index=False)
    return _study_of(audited, images, table=str(file)) if study.data.kind == "table" else _study_of(audited, file)
