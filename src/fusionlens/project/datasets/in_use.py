"""The model that scores patients, and the registry that says which one it is."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kedro.io import AbstractDataset, DatasetError

from fusionlens.by_outcome import first_of
from fusionlens.errors import InputError
from fusionlens.project.datasets.step import Origin, StoredDataset
from fusionlens.tracking.registry import Registry

if TYPE_CHECKING:
    from fusionlens.auditing.stored import Audits

log = logging.getLogger(__name__)


class RegistryDataset(AbstractDataset[None, Any]):
    """A study's model registry. `path` is the data folder."""

    def __init__(self, *, study: str, path: str, metadata: dict[str, Any] | None = None) -> None:
        self.registry = Registry(Path(path), str(study))
        self.metadata = metadata

    def load(self) -> Any:
        return self.registry

    def save(self, data: None) -> None:
        raise DatasetError("The model in use changes through an audit, retraining or a rollback.")

    def _describe(self) -> dict[str, Any]:
        return {"name": self.registry.name}


class ModelInUseDataset(RegistryDataset, StoredDataset):
    """The registry's champion, else the last finished audit. It is chosen once for all of a run's nodes."""

    _folder: Path | None = None
    _registered: int | None = None

    def load(self) -> "Audits":
        from fusionlens.auditing.stored import StoredAudit

        if self._folder:
            return StoredAudit.load(self._folder, self._registered)
        folder, champion = self.registry.in_use()
        if folder is None:
            raise InputError(
                f"Study {self.registry.study!r} has no audited model, and this pipeline never trains one. "
                f"Run --pipeline=rcc --params=study={self.registry.study} first."
            )
        audited = StoredAudit.load(folder, champion.number if champion else None)
        if champion:
            log.info(
                "Using the champion, version %d of %s: %s",
                champion.number,
                self.registry.name,
                first_of(audited).model_id,
            )
        else:
            log.info("Using the model of the last finished audit (%s): %s", folder.name, first_of(audited).model_id)
        self._folder, self._registered = folder, first_of(audited).version
        return audited

    def origin(self) -> Origin:
        assert self._folder, "the model is chosen when it is first loaded"
        return Origin(self._folder, {}, self._registered)
