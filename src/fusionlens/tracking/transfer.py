"""A version's files on their way to MLflow and back. Only an audited model's `model/` ever travels."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from fusionlens.errors import InputError
from fusionlens.storage import records
from fusionlens.storage.atomic import PARTIAL
from fusionlens.storage.versions import LINEAGE
from fusionlens.tracking.client import connected, files_at
from fusionlens.tracking.entries import Entry
from fusionlens.tracking.model_folders import ModelFolders, checksum_of, may_be_shared
from fusionlens.tracking.packaging import package, package_placeholder

MODEL_PREFIX = "model-"  # of a version's folder among its run's artifacts


def upload(folders: ModelFolders, audited: Path, run: str) -> str:
    """Store the model among the run's artifacts, or a placeholder if it may not be shared. Gives its address."""
    with connected(folders.data) as client:
        source = f"{client.get_run(run).info.artifact_uri}/{MODEL_PREFIX}{audited.name}"
    if not may_be_shared(audited):
        upload_placeholder(folders, source)
        return source
    with TemporaryDirectory(prefix=PARTIAL, dir=folders.data / "mlflow") as scratch:
        packed = Path(scratch, "model")
        package(audited / "model", packed)
        with connected(folders.data) as client:
            files_at(client, source).log_artifacts(str(packed))
    return source


def upload_placeholder(folders: ModelFolders, source: str) -> None:
    with TemporaryDirectory() as scratch:
        packed = Path(scratch, "model")
        package_placeholder(folders.study, packed)
        with connected(folders.data) as client:
            files_at(client, source).log_artifacts(str(packed))


def fetch(folders: ModelFolders, entry: Entry, title: str) -> Path:
    """Copy the version's model into the data folder, and give its folder there. `title` names it in errors."""

    def download(folder: Path) -> None:
        with connected(folders.data) as client, TemporaryDirectory(dir=folder) as scratch:
            try:
                model = files_at(client, entry.source).download_artifacts("artifacts/model", scratch)
                Path(model).rename(folder / "model")
            except OSError as error:
                raise InputError(f"The files of {title} cannot be fetched: {error}") from error
        if checksum_of(folder) != entry.checksum:
            raise InputError(f"The files of {title} are damaged in the registry.")
        records.verified(folder / "model")
        (folder / LINEAGE).write_text(json.dumps({"fetched model": entry.checksum}))
        records.seal(folder, {})

    folders.fetched.build(entry.checksum, download)
    return folders.fetched.path / entry.checksum
