"""The model that scores patients."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kedro.io import AbstractDataset, DatasetError

from fusionlens.datasets.step import Origin, marked
from fusionlens.errors import InputError
from fusionlens.storage.versions import LATEST, Versions

if TYPE_CHECKING:
    from fusionlens.workflows.audited import Audited

log = logging.getLogger(__name__)


class ModelInUseDataset(AbstractDataset[None, "Audited"]):
    """The registry's champion, else the last finished audit."""

    def __init__(self, *, study: str, path: str, metadata: dict[str, Any] | None = None) -> None:
        self.study, self.versions, self.metadata = str(study), Versions(Path(path)), metadata
        self._folder: Path | None = None

    def load(self) -> "Audited":
        from fusionlens.workflows.audited import Audited

        self._folder = self._folder or self._choose()
        return marked(Audited.load(self._folder), Origin(self._folder.name, {}))

    def _choose(self) -> Path:
        folder = self.versions.pointed(LATEST)
        if folder is None:
            raise InputError(
                f"Study {self.study!r} has no audited model, and this pipeline never trains one. "
                f"Run --pipeline=rcc --params=study={self.study} first."
            )
        log.info("Using the model of the last finished audit (%s)", folder.name)
        return folder

    def save(self, data: None) -> None:
        raise DatasetError("The model in use changes through an audit, retraining or a rollback.")

    def _describe(self) -> dict[str, Any]:
        return {"filepath": str(self.versions.path)}
