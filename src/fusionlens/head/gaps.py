"""Empty cells, for a model that takes them as NaN, such as boosted trees.

Means, distances and nudges need numbers. So each gap travels as its column's mark, a number next to the mean that no
measurement has, and becomes NaN again on its way into the model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fusionlens.errors import InputError
from fusionlens.head.faults import is_machine_fault
from fusionlens.head.layout import Layout

_OFFSET = np.pi * 1e-5  # of a column's size: too little to move its mean, and enough to outlast rounding to float32


@dataclass(frozen=True)
class Gaps:
    """The number that stands for NaN in each column.

    Example:
        >>> z = np.array([[1.0], [np.nan], [3.0]])
        >>> gaps = Gaps.of(z)
        >>> gaps.marked(z).round(3).tolist(), gaps.restored(torch.tensor(gaps.marked(z))).tolist()
        ([[1.0], [2.0], [3.0]], [[1.0], [nan], [3.0]])
    """

    marks: np.ndarray  # (columns,)

    @classmethod
    def of(cls, train: np.ndarray) -> Self:
        """The marks for training rows (rows, columns), which may hold NaN."""
        columns = pd.DataFrame(np.where(np.isfinite(train), train, np.nan).astype(np.float64))
        means = columns.mean().fillna(0).to_numpy()
        sizes = columns.abs().mean().fillna(0).to_numpy()
        return cls(means + _OFFSET * np.where(sizes > 0, sizes, 1))

    def marked(self, z: np.ndarray) -> np.ndarray:
        """Rows (..., columns) with a mark in place of each NaN, as float64."""
        return np.where(np.isnan(z), self.marks, z)

    def restored(self, rows: Tensor) -> Tensor:
        """Rows (..., columns) with NaN in place of each mark."""
        marks = torch.tensor(self.marks).to(rows)
        return rows.masked_fill(rows == marks, torch.nan)

    def lacking(self, z: np.ndarray, absent: np.ndarray, layout: Layout) -> np.ndarray:
        """True (rows, inputs) where marked rows have only gaps in an input, and its `absent` values are gaps too."""
        empty = (z == self.marks) & (absent == self.marks)
        return np.column_stack([empty[:, columns].all(1) for columns in layout.slices.values()])

    def absent(self, run: Callable[[np.ndarray], Any], z: np.ndarray, usual: np.ndarray, layout: Layout) -> np.ndarray:
        """What stands for absent inputs: gaps wherever the model takes them, and elsewhere the `usual` values.

        Args:
            run: the model as a function of marked rows, which raises if it cannot take them.
            z: the marked training rows.
            usual: each column's mean, or commonest category: (columns,).

        Raises:
            InputError: if the training rows have gaps in an input where the model takes none.
        """
        absent = usual.copy()
        had_gaps = (z == self.marks).any(0)
        for name, columns in layout.slices.items():
            is_one_hot = name in layout.categorical and columns.stop - columns.start > 1
            if is_one_hot and not had_gaps[columns].any():
                continue
            row = usual.copy()
            row[columns] = self.marks[columns]
            seen_row = np.where(had_gaps, row, usual)
            if succeeds(run, row[None]):
                absent[columns] = self.marks[columns]
            elif had_gaps[columns].any() and not succeeds(run, seen_row[None]):
                raise InputError(f"Input {name!r} holds NaN, which the model does not take. Fill it as in training.")
        return absent


def succeeds(run: Callable[[np.ndarray], Any], rows: np.ndarray) -> bool:
    """Whether a user's model takes `rows` without an error."""
    try:
        run(rows)
    except Exception as error:  # each library has its own error for a value that it does not take
        if is_machine_fault(error):
            raise
        return False
    return True
