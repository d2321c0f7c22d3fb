"""The study file in the catalog, and the settings that a run lays over it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kedro.io import AbstractDataset, DatasetError

from fusionlens.project.overrides import Overrides
from fusionlens.study import Study
from fusionlens.study.loading import load_study


class StudyDataset(AbstractDataset[None, Study]):
    """The config loader fills in `overrides` from the run's parameters, and `folders` from the project's place."""

    def __init__(
        self,
        *,
        name: str,
        overrides: Overrides | None = None,
        folders: Sequence[str] = (),
        metadata: dict[str, Any] | None = None,
    ) -> None:
        self.name = str(name)
        self.overrides = overrides or Overrides()
        self.folders = [Path(folder) for folder in folders]
        self.metadata = metadata
        self._study: Study | None = None

    def load(self) -> Study:
        """Read once, so that an edit of the file cannot reach a run in progress."""
        if self._study is None:
            self._study = load_study(self.name, self.overrides.together(), folders=self.folders)
        return self._study

    def save(self, data: None) -> None:
        raise DatasetError("A study is edited by hand.")

    def _describe(self) -> dict[str, Any]:
        return {"name": self.name}


class OverridesDataset(AbstractDataset[None, Overrides]):
    """The run's overrides alone, for pipelines that take the other settings from a stored model."""

    def __init__(self, *, overrides: Overrides | None = None, metadata: dict[str, Any] | None = None) -> None:
        self.overrides = overrides or Overrides()
        self.metadata = metadata

    def load(self) -> Overrides:
        return self.overrides

    def save(self, data: None) -> None:
        raise DatasetError("Overrides are given with --params, or in parameters.yml.")

    def _describe(self) -> dict[str, Any]:
        return {}
