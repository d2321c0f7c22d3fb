"""From a study to its cohort: the steps that every kind of source shares."""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from fusionlens.cohort import Cohort, SourceRows, assemble
from fusionlens.cohort.assembly import check_rows
from fusionlens.cohort.splits import assign_splits
from fusionlens.errors import InputError
from fusionlens.study import Study

SOURCES = {
    "synthetic": "fusionlens.simulation.known_importance",
    "table": "fusionlens.sources.table",
    "mimic_cxr": "fusionlens.sources.mimic_cxr",
    "breast": "fusionlens.sources.breast",
    "icu": "fusionlens.workflows.icu_source",
    "coronary": "fusionlens.simulation.coronary",
}


class Source(Protocol):
    """What the module of each kind of source offers."""

    def files(self, study: Study) -> Iterable[Path]:
        """The files or folders whose sizes and times tell whether `index` would change. Quick."""

    def index(self, study: Study, work: Path, *, labelled: bool = True) -> SourceRows:
        """Read `study.source`.

        `work` is a folder that outlives the run, for results that are costly to make again. New patients are
        read with `labelled=False`: no label is needed, any input may be absent, and a fault in one row goes to
        that row's `problem` and does not stop the others.
        """


def source_of(study: Study) -> Source:
    if study.data.kind not in SOURCES:
        raise InputError(f"Unknown `data.kind` {study.data.kind!r}. The kinds are: {', '.join(SOURCES)}.")
    if study.source is not None and not study.source.exists():
        raise InputError(f"The source {study.source} does not exist.")
    return cast(Source, import_module(SOURCES[study.data.kind]))


def read_index(study: Study, work: Path, *, labelled: bool = True) -> SourceRows:
    return check_rows(source_of(study).index(study, work, labelled=labelled))


def build_cohort(study: Study, work: Path, *, labelled: bool = True) -> Cohort:
    """All steps at once, with nothing stored but the decoded images, which go to `work`."""
    from fusionlens.inputs.imaging.cache import prepare_images

    index = read_index(study, work, labelled=labelled)
    images = prepare_images(index, work / "images", strict=labelled)
    return assemble(index, images, assign_splits(index.table, study.split, study.seed) if labelled else None)
