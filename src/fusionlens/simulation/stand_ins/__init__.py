"""Simulated files in each source's raw format, to try a study before the real data are at hand."""

from importlib import import_module
from pathlib import Path

from fusionlens.errors import InputError
from fusionlens.sources.marker import MARKER

# By study: a module with `write(folder, patients, seed)`.
WRITERS = {
    "breast": "fusionlens.simulation.stand_ins.breast",
    "cardiomegaly": "fusionlens.simulation.stand_ins.mimic_cxr",
    "chestxray14": "fusionlens.simulation.stand_ins.chestxray14",
    "sepsis": "fusionlens.simulation.stand_ins.mimic_icu",
    "sepsis_physionet": "fusionlens.simulation.stand_ins.physionet",
}
DEFAULT_PATIENTS, MAX_PATIENTS = 300, 100_000


def write_stand_in(study_name: str, folder: Path | str, *, patients: int | None = None, seed: int = 0) -> Path:
    """Fill a new or empty `folder` with what the study's `source` should hold, and return it."""
    folder, patients = Path(folder), DEFAULT_PATIENTS if patients is None else patients
    if study_name not in WRITERS:
        raise InputError(f"There is no stand-in for {study_name!r}. There is one for: {', '.join(sorted(WRITERS))}.")
    if not 1 <= patients <= MAX_PATIENTS or seed < 0:
        raise InputError(f"A stand-in has from 1 to {MAX_PATIENTS:,} patients, and a seed that is not negative.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Simulated files are never mixed with others.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).write_text(
        f"Everything in this folder is simulated: {patients} invented patients for study {study_name}, seed {seed}.\n"
        "While this file is here, FusionLens says so in every report.\n",
        encoding="utf-8",
    )
    import_module(WRITERS[study_name]).write(folder, patients, seed)
    return folder
