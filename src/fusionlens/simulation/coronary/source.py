"""From a study to its reference patients and their population."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from fusionlens.cohort import FlowStep, SourceRows
from fusionlens.errors import InputError
from fusionlens.simulation.coronary.cfd import simulate_all
from fusionlens.simulation.coronary.physiology import HIGH_RISK_FFR
from fusionlens.simulation.coronary.population import CLASSES, draw_population, percent_stenosis
from fusionlens.simulation.coronary.reference import MEASURES, read_references, solved_references
from fusionlens.simulation.coronary.settings import Settings
from fusionlens.simulation.tabled import read_rows
from fusionlens.sources.table_files import find_table, read_table
from fusionlens.study import NumberInput, Study
from fusionlens.study.loading import source_settings

INPUTS = (*MEASURES, "percent_stenosis")


def files(study: Study) -> Iterable[Path]:
    return [] if study.source is None else [find_table(study.source, source_settings(Settings, study).table)]


def index(study: Study, work: Path, *, labelled: bool = True) -> SourceRows:
    settings = source_settings(Settings, study)
    _check_inputs(study)
    if not labelled or _has_labels_in_place_of_ffr(study, settings):
        return _with_percent_stenosis(read_rows(study, CLASSES, work, labelled=labelled))
    if study.source is None:
        references = solved_references(
            simulate_all(settings.cases(), settings.physiology, settings.resolution, work / "flows")
        )
        steps: tuple[FlowStep, ...] = (FlowStep("Simulated reference patients", 0, len(references)),)
    else:
        references, steps = read_references(find_table(study.source, settings.table), study, settings)
    population = draw_population(references, settings.population, settings.prevalence, settings.noise, settings.seed)
    patients, high_risk = references["patient"].nunique(), (references["ffr"] < HIGH_RISK_FFR).sum()
    note = (
        f"The {settings.population:,} rows are simulated: copies of {patients:,} reference patients with "
        f"{settings.noise:.0%} measurement noise, weighted to {settings.prevalence:.0%} high risk. Only those "
        f"{patients:,}, with {high_risk:,} high-risk lesions among them, stand behind the intervals."
    )
    steps = (*steps, FlowStep("Copied with measurement noise", 0, len(population)))
    return SourceRows(population, study.inputs, CLASSES, steps, (note,), simulated=True)


def _check_inputs(study: Study) -> None:
    for name in (*study.inputs, *study.subgroups):
        if name not in INPUTS:
            raise InputError(f"The coronary source has no input {name!r}. Its inputs are: {', '.join(INPUTS)}.")
    for name, spec in study.inputs.items():
        if not isinstance(spec, NumberInput) or spec.columns:
            raise InputError(f"Input {name!r} of the coronary source must be a single number.")


def _has_labels_in_place_of_ffr(study: Study, settings: Settings) -> bool:
    """Such rows are patients to evaluate or train on as they are, not references to copy."""
    if study.source is None:
        return False
    file, names = find_table(study.source, settings.table), [settings.ffr, "label", *INPUTS]
    header = read_table(file, [], optional=names, sheet=settings.sheet)
    return "label" in header and settings.ffr not in header


def _with_percent_stenosis(found: SourceRows) -> SourceRows:
    """Read 70 as 0.70, as its name invites both, and work it out where only the diameters are given."""
    table = found.table
    if "percent_stenosis" not in table:
        return found
    given = table["percent_stenosis"].mask(table["percent_stenosis"] > 1, table["percent_stenosis"] / 100)
    if {"stenosis_diameter", "artery_diameter"} <= set(table):
        given = given.fillna(percent_stenosis(table).where(table["artery_diameter"] > 0))
    return replace(found, table=table.assign(percent_stenosis=given))
