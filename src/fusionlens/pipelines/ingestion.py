"""The steps from any study's source to its cohort."""

from pathlib import Path

from kedro.pipeline import Node, Pipeline

from fusionlens.auditing.cohort_chapter import cohort_chapter, cohort_report
from fusionlens.cohort import Cohort, DecodedInputs, SourceRows, assemble
from fusionlens.cohort.splits import lasting_splits
from fusionlens.inputs.imaging.cache import images_wanted, prepare_images
from fusionlens.pipelines.steps import SPREAD, step
from fusionlens.report import Report
from fusionlens.study import Study
from fusionlens.workflows.ingest import read_index, source_of


@step(
    uses=("source", "data", "inputs", "subgroups", "seed"),
    code=("sources", "inputs", "simulation", "cohort", "workflows/ingest.py", "workflows/icu_source.py"),
    watch=lambda study: source_of(study).files(study),
)
def read_source(study: Study, *, work: Path) -> SourceRows:
    return read_index(study, work)


@step(code=("sources", "inputs", "cohort"), key=images_wanted)
def decode_images(rows: SourceRows, *, scratch: Path) -> DecodedInputs:
    return prepare_images(rows, scratch)


@step(uses=("split",), code=("cohort",))
def assemble_cohort(study: Study, rows: SourceRows, images: DecodedInputs, *, work: Path) -> Cohort:
    return assemble(rows, images, lasting_splits(rows.table, study.split, work.with_name("splits.parquet")))


@step(uses=("name", "title"))
def describe_cohort(study: Study, cohort: Cohort) -> Report:
    return cohort_report(study, cohort, [cohort_chapter(cohort, lead=True)])


def cohort_steps() -> Pipeline:
    return Pipeline(
        [
            Node(read_source, "study", "source_rows", name="read_source", tags=SPREAD),
            Node(decode_images, "source_rows", "images", name="decode_images"),
            Node(assemble_cohort, ["study", "source_rows", "images"], "cohort", name="assemble_cohort"),
        ]
    )


def source_pipeline(name: str) -> Pipeline:
    """The cohort and its report. `session.OWN_STUDIES` says which study each such pipeline selects."""
    report = Node(describe_cohort, ["study", "cohort"], f"{name}_report", name=f"report_{name}")
    return cohort_steps() + Pipeline([report])
