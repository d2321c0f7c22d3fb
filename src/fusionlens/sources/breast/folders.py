"""Find each patient's exam by name, for a table that does not say where the exams are."""

import os
from collections import defaultdict
from pathlib import Path

import pandas as pd

from fusionlens.errors import InputError
from fusionlens.inputs.imaging.decoding import IMAGE_SUFFIXES
from fusionlens.inputs.scans.nifti import NIFTI_SUFFIXES
from fusionlens.privacy import rows_text
from fusionlens.spelling import patient_key

_DEPTH = 4  # an archive's download is manifest/collection/patient


def exams_by_patient(patients: pd.Series, folder: Path) -> pd.Series:
    """The folder or file that has each patient's id for a name, else a path that does not exist.

    Only the highest level with such a name counts: deeper down, series can be named like patients.
    """
    keys = patients.map(patient_key)
    level = [folder.absolute()]
    named: dict[str, list[Path]] = defaultdict(list)
    for _ in range(_DEPTH):
        readable = (parent for parent in level if os.access(parent, os.R_OK | os.X_OK) and parent.is_dir())
        level = [entry for parent in readable for entry in sorted(parent.iterdir())]
        named.clear()
        for entry in level:
            if entry.is_dir() or entry.name.lower().endswith((*NIFTI_SUFFIXES, *IMAGE_SUFFIXES)):
                name = entry.name if entry.is_dir() else Path(entry.name.removesuffix(".gz")).stem
                named[patient_key(name)].append(entry)
        if keys.isin(list(named)).any():
            break
    if (several := keys.map(lambda key: len(named[key]) > 1)).any():
        message = f"For {rows_text(several, patients)}, the patient's id names several exams. Add a column of paths."
        raise InputError(message, patients[several].to_frame())
    exams = [named[key][0] if named[key] else folder.absolute() / f"{key} (not found)" for key in keys]
    return pd.Series(map(str, exams), patients.index, dtype="str")
