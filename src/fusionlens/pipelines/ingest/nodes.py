"""The nodes of the `ingest` pipeline."""

from pathlib import Path

from fusionlens.auditing.cohort_chapter import cohort_chapter, cohort_report
from fusionlens.by_outcome import for_each
from fusionlens.cohort import Cohort, DecodedInputs, SourceRows, assemble
from fusionlens.cohort.dated_splits import without_mixed_periods
from fusionlens.cohort.splits import lasting_splits
from fusionlens.outcomes.overview import as_one_report
from fusionlens.project.steps import step
from fusionlens.report import Report
from fusionlens.sources.decoding import decode_inputs, decoding_key
from fusionlens.study import Study
from fusionlens.workflows.ingest import read_index, source_of


@step(
    uses=("source", "data", "inputs", "subgroups", "seed", "audit.against", "model.predictions", "model.output"),
    costly=True,
    watch=lambda study: source_of(study).files(study),
)
def read_source(study: Study, *, work: Path) -> SourceRows:
    return read_index(study, work)


@step(costly=True, key=decoding_key)
def decode_images(rows: SourceRows, *, scratch: Path) -> DecodedInputs:
    return decode_inputs(rows, scratch)


@step(uses=("split",), costly=True)
def assemble_cohort(study: Study, rows: SourceRows, images: DecodedInputs, *, work: Path) -> Cohort:
    splits = lasting_splits(rows.table, study.split, work.with_name("splits.parquet"))
    if study.predictions and "split" not in rows.table:  # the model was trained on none of them
        splits = splits.replace("train", "validation")
    return without_mixed_periods(assemble(rows, images, splits), study.split)


@step(uses=("name", "title"))
def describe_cohort(study: Study, cohort: Cohort) -> Report:
    if cohort.outcomes:
        return as_one_report(for_each(cohort.outcomes, _cohort_report, study, cohort))
    return _cohort_report(study, cohort)


def _cohort_report(study: Study, cohort: Cohort) -> Report:
    return cohort_report(study, cohort, [cohort_chapter(cohort, lead=True)])
