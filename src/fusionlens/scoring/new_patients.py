"""Read other patients as a stored model's study read its own."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import pandas as pd

from fusionlens.auditing.stored import StoredAudit
from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.sources.decoding import decoded_cohort
from fusionlens.study import Study
from fusionlens.study.loading import amended
from fusionlens.study.schema import TRAINING_ONLY, DataSettings
from fusionlens.workflows.ingest import read_index, source_of

Patients: TypeAlias = str | Path | pd.DataFrame
Changes: TypeAlias = Mapping[str, Any] | None  # nested settings, laid over the model's study for these patients


def source_files(audit: StoredAudit, new: str | Path | None, changes: Changes = None) -> Iterable[Path]:
    """The files that tell whether the patients at `new` have changed."""
    study = reading_study(audit, new, changes)
    return source_of(study).files(study)


def read_patients(
    audit: StoredAudit,
    new: Patients | None,
    work: Path,
    scratch: Path,
    *,
    labelled: bool,
    images: str | Path = ".",
    changes: Changes = None,
) -> Cohort:
    """The patients of a file, a folder or a data frame.

    Args:
        work: a folder in which the source keeps costly results.
        scratch: a folder for the decoded images, which must outlive the cohort.
        images: for a data frame, the folder at which its image paths start.
    """
    frame = new if isinstance(new, pd.DataFrame) else None
    study = reading_study(audit, new if frame is None else images, changes)
    rows = read_index(study, work, labelled=labelled, frame=frame)
    classes = audit.model.fitted.classes
    if labelled and rows.classes != classes:
        raise InputError(
            f"The cohort's classes are {', '.join(rows.classes)}, but the model's are {', '.join(classes)}. "
            "If they mean the same, give the model's as `data.label.names`."
        )
    return decoded_cohort(rows, scratch / "images")


@contextmanager
def temporary_cohort(
    audit: StoredAudit, new: Patients, *, labelled: bool, images: str | Path = ".", changes: Changes = None
) -> Iterator[Cohort]:
    """`read_patients`, with decoded images that are deleted afterwards."""
    with TemporaryDirectory() as folder:
        yield read_patients(audit, new, Path(folder), Path(folder), labelled=labelled, images=images, changes=changes)


def reading_study(audit: StoredAudit, new: str | Path | None, changes: Changes = None) -> Study:
    """The model's study with `changes`, and with `new` for its source."""
    if new is None:
        raise InputError("Name the patients' file or folder: add `new=<path>` to --params.")
    source = Path(str(new)).expanduser().resolve()
    if not source.exists():
        raise InputError(f"{new} does not exist.")

    study = audit.model.study
    data = study.data.model_dump(exclude=set(TRAINING_ONLY))
    table = Path(data.get("table") or "")
    if table.is_absolute() or ".." in table.parts:
        data["table"] = table.name  # a path that leaves the folder would lead back to the study's own patients
    settled_inputs = study.inputs | audit.model.fitted.inputs
    study = amended(study.model_copy(update={"data": DataSettings(**data), "inputs": settled_inputs}), changes or {})
    return study.model_copy(update={"source": source})
