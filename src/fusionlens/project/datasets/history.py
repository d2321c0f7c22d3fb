"""The history of the batches that a study has scored."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from kedro.io import AbstractDataset

if TYPE_CHECKING:
    import pandas as pd


class HistoryDataset(AbstractDataset["pd.DataFrame", "pd.DataFrame"]):
    """Saving adds a batch's entries, unless they are there already. Loading gives those of all batches.

    Args:
        path: the history's Parquet file.
        metadata: for plugins, such as Kedro-Viz.
    """

    def __init__(self, *, path: str, metadata: dict[str, Any] | None = None) -> None:
        self.file = Path(path)
        self.metadata = metadata

    def load(self) -> "pd.DataFrame":
        from fusionlens.scoring.history.entries import read_entries

        return read_entries(self.file)

    def save(self, data: "pd.DataFrame") -> None:
        from fusionlens.scoring.history.entries import add_entries

        add_entries(self.file, data)

    def _exists(self) -> bool:
        return self.file.exists()

    def _describe(self) -> dict[str, Any]:
        return {"path": str(self.file)}
