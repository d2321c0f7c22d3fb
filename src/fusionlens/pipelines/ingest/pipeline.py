"""How the `ingest` pipeline is wired."""

from kedro.pipeline import Node, Pipeline

from fusionlens.pipelines.ingest.nodes import assemble_cohort, decode_images, describe_cohort, read_source
from fusionlens.project.steps import SPREAD


def cohort_steps() -> Pipeline:
    """Everything up to the dataset `cohort`."""
    return Pipeline(
        [
            Node(
                func=read_source,
                inputs="study",
                outputs="source_rows",
                name="read_source",
                tags=SPREAD,
            ),
            Node(
                func=decode_images,
                inputs="source_rows",
                outputs="images",
                name="decode_images",
            ),
            Node(
                func=assemble_cohort,
                inputs=["study", "source_rows", "images"],
                outputs="cohort",
                name="assemble_cohort",
            ),
        ]
    )


def source_pipeline(name: str) -> Pipeline:
    """The cohort and its report. `project.checks.OWN_STUDIES` says which study each such pipeline selects."""
    report = Node(func=describe_cohort, inputs=["study", "cohort"], outputs=f"{name}_report", name=f"report_{name}")
    return cohort_steps() + Pipeline([report])


def create_pipeline() -> Pipeline:
    return source_pipeline("ingest")
