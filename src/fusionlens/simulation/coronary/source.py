"""From a study to its reference patients and their population."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from fusionlens import privacy
from fusionlens.cohort import FlowStep, SourceRows
from fusionlens.errors import InputError
from fusionlens.simulation.coronary.cfd import simulate_all
from fusionlens.simulation.coronary.physiology import HIGH_RISK_FFR
from fusionlens.simulation.coronary.population import CLASSES, draw_population, percent_stenosis
from fusionlens.simulation.coronary.reference import MEASURES, read_references, solved_references
from fusionlens.simulation.coronary.settings import CoronarySettings
from fusionlens.simulation.tabled import table_settings
from fusionlens.sources.table import read_study_table
from fusionlens.sources.table_files import find_table, read_table
from fusionlens.study import Study
from fusionlens.study.loading import source_settings

INPUTS = (*MEASURES, "percent_stenosis")


def files(study: Study) -> Iterable[Path]:
    return [] if study.source is None else [find_table(study.source, source_settings(CoronarySettings, study).table)]


def index(study: Study, work: Path, *, labelled: bool = True, frame: pd.DataFrame | None = None) -> SourceRows:
    settings = source_settings(CoronarySettings, study)
    _check_inputs(study)
    if not labelled or frame is not None or _has_labels_in_place_of_ffr(study, settings):
        rows = read_study_table(study, table_settings(settings, CLASSES), labelled=labelled, frame=frame)
        return _with_percent_stenosis(rows)
    if study.source is None:
        references = solved_references(
            simulate_all(settings.cases(), settings.physiology, settings.resolution, work / "flows")
        )
        steps: tuple[FlowStep, ...] = (FlowStep("Simulated reference patients", 0, len(references)),)
    else:
        references, steps = read_references(find_table(study.source, settings.table), study, settings)
    population = draw_population(references, settings.population, settings.prevalence, settings.noise, settings.seed)
    patients = references["patient"].nunique()
    high_risk = references["ffr"] < HIGH_RISK_FFR
    lesions = ""
    if study.source is None or privacy.may_count(high_risk, references["patient"]):
        lesions = f", with {high_risk.sum():,} high-risk lesions among them,"
    note = (
        f"The {settings.population:,} rows are simulated: copies of {patients:,} reference patients with "
        f"{settings.noise:.0%} measurement noise, weighted to {settings.prevalence:.0%} high risk. Only those "
        f"{patients:,}{lesions} stand behind the intervals."
    )
    steps = (*steps, FlowStep("Copied with measurement noise", 0, len(population)))
    return SourceRows(population, study.inputs, CLASSES, steps, (note,), simulated=True)


def _check_inputs(study: Study) -> None:
    for name in (*study.inputs, *study.subgroups):
        if name not in INPUTS:
            raise InputError(f"The coronary source has no input {name!r}. Its inputs are: {', '.join(INPUTS)}.")
    for name, spec in study.inputs.items():
        if spec.kind != "number" or spec.fields(name) != [name]:
            raise InputError(f"Input {name!r} of the coronary source must be a single number.")


def _has_labels_in_place_of_ffr(study: Study, settings: CoronarySettings) -> bool:
    """Such rows are patients to evaluate or train on as they are, not references to copy."""
    if study.source is None:
        return False
    file = find_table(study.source, settings.table)
    header = read_table(
        file, [], optional=[settings.ffr, "label", *INPUTS], sheet=settings.sheet, encoding=settings.encoding
    )
    return "label" in header and settings.ffr not in header


def _with_percent_stenosis(rows: SourceRows) -> SourceRows:
    """Read 70 as 0.70, as its name invites both, and work it out where only the diameters are given."""
    table = rows.table
    if "percent_stenosis" not in table:
        return rows
    given = table["percent_stenosis"].mask(table["percent_stenosis"] > 1, table["percent_stenosis"] / 100)
    if {"stenosis_diameter", "artery_diameter"} <= set(table):
        given = given.fillna(percent_stenosis(table).where(table["artery_diameter"] > 0))
    return replace(rows, table=table.assign(percent_stenosis=given))
