"""The project's pipelines, one for each folder under `pipelines/`."""

from kedro.framework.project import find_pipelines
from kedro.pipeline import Pipeline


def register_pipelines() -> dict[str, Pipeline]:
    pipelines = find_pipelines(raise_errors=True)  # only those asked for, when a run names some
    if "__default__" in pipelines:
        pipelines["__default__"] = pipelines["rcc"]
    return pipelines
