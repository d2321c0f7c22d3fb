"""The model that scores patients, and the registry that says which one it is."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kedro.io import AbstractDataset, DatasetError

from fusionlens.datasets.step import Origin, marked
from fusionlens.errors import InputError
from fusionlens.tracking.registry import Registry

if TYPE_CHECKING:
    from fusionlens.auditing.stored import StoredAudit

log = logging.getLogger(__name__)


class RegistryDataset(AbstractDataset[None, Any]):
    """A study's model registry. `path` is the data folder."""

    def __init__(self, *, study: str, path: str, metadata: dict[str, Any] | None = None) -> None:
        self.registry, self.metadata = Registry(Path(path), str(study)), metadata

    def load(self) -> Any:
        return self.registry

    def save(self, data: None) -> None:
        raise DatasetError("The model in use changes through an audit, retraining or a rollback.")

    def _describe(self) -> dict[str, Any]:
        return {"name": self.registry.name}


class ModelInUseDataset(RegistryDataset):
    """The registry's champion, else the last finished audit. It is chosen once for all of a run's nodes."""

    _folder: Path | None = None

    def load(self) -> "StoredAudit":
        from fusionlens.auditing.stored import StoredAudit

        folder = self.choose()
        return marked(StoredAudit.load(folder), Origin(folder.name, {}))

    def choose(self) -> Path:
        if self._folder:
            return self._folder
        folder, champion = self.registry.in_use()
        if folder is None:
            raise InputError(
                f"Study {self.registry.study!r} has no audited model, and this pipeline never trains one. "
                f"Run --pipeline=rcc --params=study={self.registry.study} first."
            )
        if champion:
            log.info("Using the champion, version %d of %s", champion.number, self.registry.name)
        else:
            log.info("Using the model of the last finished audit (%s)", folder.name)
        self._folder = folder
        return folder
