"""`score` and `evaluate` from Python, with the very model that the pipelines would take."""

import os
from pathlib import Path

from fusionlens.auditing.stored import StoredAudit
from fusionlens.errors import InputError
from fusionlens.scoring import Evaluation, Scores, evaluate_cohort, score_cohort
from fusionlens.scoring.new_patients import Patients, arriving
from fusionlens.storage.records import RECORD
from fusionlens.storage.runs import data_folder
from fusionlens.tracking.registry import Registry

StoredModel = StoredAudit | str | Path


def score(model: StoredModel, new: Patients, *, images: str | Path = ".") -> Scores:
    """Give each new patient a call, a calibrated risk, its reliability, its reasons and the next test. Never trains.

    Args:
        model: a study's name, for its champion or else its last finished audit; or an audited model, or its folder.
        new: a file or folder in the format of the study's source, or a data frame with that table's columns.
        images: for a data frame, the folder at which its image paths start.
    """
    audited = find_model(model)
    with arriving(audited, new, labelled=False, images=images) as cohort:
        return score_cohort(audited, cohort)


def evaluate(model: StoredModel, new: Patients, *, images: str | Path = ".") -> Evaluation:
    """Apply a stored model and its curves, unchanged, to labelled patients. The arguments are those of `score`."""
    audited = find_model(model)
    with arriving(audited, new, labelled=True, images=images) as cohort:
        return evaluate_cohort(audited, cohort)


def find_model(model: StoredModel) -> StoredAudit:
    if isinstance(model, StoredAudit):
        return model
    if (Path(model) / RECORD).is_file():
        return StoredAudit.load(model)
    registry = Registry(data_folder(Path.cwd()), str(model))
    # Asking the registry would create one, which a mistyped name must not.
    known = registry.audits.path.is_dir() or (os.environ.get("MLFLOW_TRACKING_URI") and str(model).isidentifier())
    if known and (folder := registry.in_use()[0]):
        return StoredAudit.load(folder)
    raise InputError(f"{str(model)!r} is neither the folder of an audited model nor a study with a finished audit.")
