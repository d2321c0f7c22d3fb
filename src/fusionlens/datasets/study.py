"""The study file in the catalog."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kedro.io import AbstractDataset, DatasetError

from fusionlens.study import Study
from fusionlens.study.loading import load_study


class StudyDataset(AbstractDataset[None, Study]):
    """The config loader fills in `overrides` from the run's parameters, and `folders` from the project's place."""

    def __init__(
        self,
        *,
        name: str,
        overrides: dict[str, Any] | None = None,
        folders: Sequence[str] = (),
        metadata: dict[str, Any] | None = None,
    ) -> None:
        self.name, self.overrides, self.folders, self.metadata = str(name), overrides, folders, metadata
        self._study: Study | None = None

    def load(self) -> Study:
        """Read once, so that an edit of the file cannot reach a run in progress."""
        if self._study is None:
            self._study = load_study(self.name, self.overrides, folders=[Path(folder) for folder in self.folders])
        return self._study

    def save(self, data: None) -> None:
        raise DatasetError("A study is edited by hand.")

    def _describe(self) -> dict[str, Any]:
        return {"name": self.name}
