"""Taking out of MLflow what the first release put there, as its models and reports can single out patients."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fusionlens.errors import InputError
from fusionlens.storage import records
from fusionlens.tracking.client import all_pages, connected, files_at, store_address
from fusionlens.tracking.entries import WITHHELD, Entry
from fusionlens.tracking.experiments import FORMAT_TAG
from fusionlens.tracking.registry import Registry
from fusionlens.tracking.transfer import MODEL_PREFIX, upload_placeholder

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_REPORT_FILES = ("report.html", "summary.json")


@dataclass(frozen=True)
class UnsafeArtifact:
    """A report, a summary or a model's folder among the artifacts of a run of the first release."""

    run: str
    run_uri: str  # the address of the run's artifacts
    name: str
    entry: Entry | None  # the version whose files these are, if any


def unsafe_artifacts(registry: Registry) -> list[UnsafeArtifact]:
    """All of the study's, also in deleted runs and experiments, whose files MLflow keeps.

    Raises:
        InputError: if the store has no run of the study, which suggests another store or a mistyped name.
    """
    entries = {_run_and_name(entry.source): entry for entry in registry.entries().values()}
    artifacts = []
    with connected(registry.data) as client:
        runs = _all_runs(client, registry.study)
        if not runs:
            raise InputError(
                f"MLflow ({store_address(registry.data)}) has no run of study {registry.study!r}. "
                "Check the name, and set MLFLOW_TRACKING_URI as the study's runs had it."
            )
        for run in runs:
            if FORMAT_TAG in run.data.tags:
                continue
            for name in _unsafe_names(client, run.info.artifact_uri):
                entry = entries.get((run.info.run_id, name))
                artifacts.append(UnsafeArtifact(run.info.run_id, run.info.artifact_uri, name, entry))
    return artifacts


def purged_folder(registry: Registry) -> Path:
    """Where the data folder keeps a copy of all that was taken out, by run."""
    return registry.data / "purged" / registry.study


def remove_artifact(registry: Registry, artifact: UnsafeArtifact) -> None:
    """Move it from MLflow to the data folder. After a kill at any point, doing this again completes it."""
    if artifact.entry:
        folder = registry.folder(artifact.entry)
        records.verified(folder / "model")
        registry.folders.mark_registered(folder, only_copy=True)
    copies = purged_folder(registry) / artifact.run
    copies.mkdir(parents=True, exist_ok=True)
    with connected(registry.data) as client:
        files = files_at(client, artifact.run_uri)
        files.download_artifacts(artifact.name, str(copies))
        files.delete_artifacts(artifact.name)
        if artifact.name in _unsafe_names(client, artifact.run_uri):
            raise InputError(f"MLflow did not delete {artifact.name} of run {artifact.run}. Delete it on the server.")
    if artifact.entry:
        registry.tag(artifact.entry.number, files=WITHHELD)
        upload_placeholder(registry.folders, artifact.entry.source)


def _all_runs(client: "MlflowClient", study: str) -> list["Run"]:
    """By their tags, as an experiment may have been renamed."""
    from mlflow.entities import ViewType

    experiments = [experiment.experiment_id for experiment in all_pages(client.search_experiments, ViewType.ALL)]
    runs = all_pages(client.search_runs, experiments, "tags.`fusionlens.version` != ''", ViewType.ALL)
    return [run for run in runs if run.data.tags.get("study") == study]


def _unsafe_names(client: "MlflowClient", run_uri: str) -> list[str]:
    """What people added to the run is theirs, and stays. So does a placeholder, which has no `artifacts` folder."""
    files = files_at(client, run_uri)
    names = []
    for name in sorted(file.path for file in files.list_artifacts("")):
        if name in _REPORT_FILES or (name.startswith(MODEL_PREFIX) and files.list_artifacts(f"{name}/artifacts")):
            names.append(name)
    return names


def _run_and_name(source: str) -> tuple[str, ...]:
    """From an address that ends in <run>/artifacts/<name>."""
    return tuple(source.split("/")[-3::2])
