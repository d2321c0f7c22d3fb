"""The `icu` source: the files in `source`, or a simulated cohort when there is none."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from fusionlens.cohort import FlowStep, SourceRows
from fusionlens.simulation import icu as simulation
from fusionlens.sources import icu
from fusionlens.sources.icu.stays import IcuSettings, Stays
from fusionlens.study import Study
from fusionlens.study.loading import source_settings


def files(study: Study) -> Iterable[Path]:
    return [] if study.source is None else icu.files(study.source, source_settings(IcuSettings, study))


def index(study: Study, work: Path, *, labelled: bool = True) -> SourceRows:
    settings = source_settings(IcuSettings, study)
    if study.source is not None:
        return icu.index(study.source, study, settings, labelled=labelled)
    table = simulation.simulate_stays(settings.simulated_stays, study.seed)
    flow = (FlowStep("Simulated ICU stays", 0, len(table)),)
    stays = Stays(table if labelled else table.drop(columns="label"), flow, (simulation.NOTE,))
    found = stays.index(study, simulated=True)
    return replace(found, truth={name: simulation.TRUTH.get(name, 0.0) for name in found.inputs})
