"""A cohort as batches for the fusion network."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fusionlens.cohort import Cohort
from fusionlens.inputs import file_inputs
from fusionlens.inputs.file_groups import FileGroups, grouped_as, per_file
from fusionlens.models.frozen import FrozenFeatures
from fusionlens.storage.mapped import take_rows


class Batch(NamedTuple):
    tabular: Tensor  # (rows, tabular columns)
    images: list[Tensor]  # for each image input, the pixels or frozen features of the rows that have it
    holders: list[Tensor]  # for each image input, which rows those are; a row with several files recurs
    labels: Tensor

    def to(self, device: torch.device) -> "Batch":
        images = [tensor.to(device) for tensor in self.images]
        holders = [tensor.to(device) for tensor in self.holders]
        return Batch(self.tabular.to(device), images, holders, self.labels.to(device))


@dataclass
class Feed:
    """Images stay on disk, and only a batch of them is in memory."""

    tabular: np.ndarray  # (rows, tabular columns)
    stores: list[Any]  # for each input of files, its frozen features; or else its arrays, which may be `FileGroups`
    positions: list[np.ndarray]  # for each such input, every row's place in its store; -1 if absent
    labels: np.ndarray  # (rows,); for several outcomes (rows, outcomes), with NaN where a row has no label

    @classmethod
    def of(cls, cohort: Cohort, cell_columns: dict[str, np.ndarray], frozen: FrozenFeatures) -> "Feed":
        """`cell_columns` are the fusion columns of the inputs that stand in the table's cells."""
        images = list(file_inputs(cohort.inputs))
        return cls(
            np.hstack([np.empty((len(cohort), 0), np.float32), *cell_columns.values()]),
            [frozen.values.get(name, cohort.pixels[name]) for name in images],
            [cohort.table[name].to_numpy(np.int64) for name in images],
            cohort.table["label"].to_numpy(np.int64) if "label" in cohort.table else np.zeros(len(cohort), np.int64),
        )

    def batch(self, rows: np.ndarray) -> Batch:
        held = [_held(store, positions[rows]) for store, positions in zip(self.stores, self.positions, strict=True)]
        return Batch(
            torch.from_numpy(self.tabular[rows]),
            [torch.from_numpy(arrays) for arrays, _ in held],
            [torch.from_numpy(holders) for _, holders in held],
            torch.from_numpy(self.labels[rows]),
        )

    def batches(self, rows: np.ndarray, size: int) -> Iterator[Batch]:
        return (self.batch(rows[start : start + size]) for start in range(0, len(rows), size))

    def __getstate__(self) -> dict[str, Any]:
        """Send other training processes the image cache's path, not its contents."""
        files = [getattr(per_file(store), "filename", None) for store in self.stores]
        pairs = zip(self.stores, files, strict=True)
        stores = [(grouped_as(store, np.empty(0)) if file else store, file) for store, file in pairs]
        return vars(self) | {"stores": stores}

    def __setstate__(self, state: dict[str, Any]) -> None:
        stores = [grouped_as(store, np.load(file, mmap_mode="r")) if file else store for store, file in state["stores"]]
        vars(self).update(state, stores=stores)


def _held(store: Any, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The arrays at `positions`, and the place in `positions` of each."""
    if isinstance(store, FileGroups):
        files, holders = store.files_at(positions)
        return store.arrays[files], holders
    holders = np.flatnonzero(positions >= 0)
    return take_rows(store, positions[holders]), holders
