"""The project's pipelines: one for each folder under `pipelines/`, and any that you add here."""

from kedro.framework import project
from kedro.pipeline import Pipeline


def register_pipelines() -> dict[str, Pipeline]:
    # A run would have Kedro find only the folders that it names, and then none could be combined under a new name.
    project.pipelines.set_requested(None)
    pipelines = project.find_pipelines(raise_errors=True)
    pipelines["__default__"] = pipelines["rcc"]
    return pipelines
