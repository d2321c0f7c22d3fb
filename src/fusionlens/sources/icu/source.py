"""Recognise the kind of ICU source from its files."""

from pathlib import Path

import pandas as pd

from fusionlens.cohort import SourceRows
from fusionlens.errors import InputError
from fusionlens.sources.case_files import CaseTable
from fusionlens.sources.icu import mimic, physionet, psv, saps
from fusionlens.sources.icu.ready_table import read_ready_table
from fusionlens.sources.icu.stays import IcuSettings
from fusionlens.sources.marker import is_stand_in
from fusionlens.sources.mimic_tables import find_tables
from fusionlens.sources.table import FileSettings
from fusionlens.sources.table_files import find_table
from fusionlens.study import Study


def files(source: Path, settings: IcuSettings) -> list[Path]:
    """The files in `source` that the stays are read from."""
    if _is_mimic(source):
        return mimic.files(source, settings)
    return psv.containers(source) or [_ready_table(source, settings.table)]


def index(
    source: Path, study: Study, settings: IcuSettings, *, labelled: bool = True, frame: pd.DataFrame | None = None
) -> SourceRows:
    """The stays in `source`, or those in `frame`, which is read as a ready table."""
    if frame is not None:
        return read_ready_table(CaseTable(frame, source), study, settings, labelled=labelled).index(study)
    source_files = files(source, settings)
    is_mimic = _is_mimic(source)
    if labelled and not is_mimic and settings.label != "explicit":
        raise InputError(f"`data.label: {settings.label}` is for MIMIC; {source} brings its own label.")
    if not is_mimic and not psv.containers(source_files[0]):
        cases = CaseTable(source_files[0], source_files[0].parent)
        return read_ready_table(cases, study, settings, labelled=labelled).index(study)
    if needless := [name for name in FileSettings.model_fields if getattr(settings, name)]:
        raise InputError(f"`data.{needless[0]}` is for a table of stays; {source} is not one.")
    if unknown := [name for name in study.inputs if name not in (*saps.FEATURES, *physionet.FEATURES, "sex", "race")]:
        raise InputError(f"No ICU source has an input {unknown[0]!r}. The shipped study `sepsis` lists them all.")
    if is_mimic:
        stays = mimic.read_mimic(source, settings, labelled=labelled)
    else:
        stays = physionet.read_physionet(source_files, settings, labelled=labelled)
    return stays.index(study, simulated=is_stand_in(source))


def _is_mimic(source: Path) -> bool:
    """A ready table may well be called patients.csv, so that name is no sign."""
    return any(find_tables(source, name) for name in ("icustays", "chartevents", "labevents"))


def _ready_table(source: Path, name: str | None) -> Path:
    try:
        return find_table(source, name)
    except InputError as error:
        raise InputError(
            f"{source} is not MIMIC-III or MIMIC-IV (no icustays.csv), PhysioNet 2019 (no .psv files or archive) "
            f"or one table of stays. {error}"
        ) from None
