"""The `icu` source: the files in `source`, or a simulated cohort when there is none."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from fusionlens.cohort import FlowStep, SourceRows
from fusionlens.simulation import icu as simulation
from fusionlens.sources import icu
from fusionlens.sources.icu.stays import IcuSettings, Stays
from fusionlens.study import Study
from fusionlens.study.loading import source_settings


def files(study: Study) -> Iterable[Path]:
    return [] if study.source is None else icu.files(study.source, source_settings(IcuSettings, study))


def index(study: Study, work: Path, *, labelled: bool = True, frame: pd.DataFrame | None = None) -> SourceRows:
    settings = source_settings(IcuSettings, study)
    if study.source is not None:
        return icu.index(study.source, study, settings, labelled=labelled, frame=frame)
    table = simulation.simulate_stays(settings.simulated_stays, settings.seed)
    flow = (FlowStep("Simulated ICU stays", 0, len(table)),)
    stays = Stays(table if labelled else table.drop(columns="label"), flow, (simulation.NOTE,))
    rows = stays.index(study, simulated=True)
    return replace(rows, truth={name: simulation.TRUTH.get(name, 0.0) for name in rows.inputs})
