"""The most influential training rows of each new row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Anchors:
    """The most influential training rows of each new row, as `Influence.anchors` returns them.

    Column 0 is each new row's anchor patient. Where even its influence is not positive, no training row supports the
    prediction.

    Attributes:
        rows: (new rows, k), positions among the training rows, the most influential first.
        influence: (new rows, k), their influence.
        labels: (new rows, k), their classes.

    Example:
        >>> anchors = Anchors(rows=np.array([[7, 2]]), influence=np.array([[0.9, 0.4]]), labels=np.array([[1, 1]]))
        >>> anchors.table.loc[0, "training_row"].to_dict()
        {1: 7, 2: 2}
    """

    rows: np.ndarray
    influence: np.ndarray
    labels: np.ndarray

    @property
    def table(self) -> pd.DataFrame:
        """The `training_row`, `influence` and `label` of each anchor, indexed by new `row` and `rank` from 1."""
        count, k = self.rows.shape
        index = pd.MultiIndex.from_product([range(count), range(1, k + 1)], names=["row", "rank"])
        columns = {"training_row": self.rows, "influence": self.influence, "label": self.labels}
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)

    def plot(self, row: int = 0) -> Figure:
        """Draw the influence of one new row's anchors.

        Args:
            row: the position among the new rows.

        Returns:
            A Matplotlib figure with a bar for each anchor.

        Raises:
            IndexError: if there is no such row.

        Example:
            >>> anchors = Anchors(np.array([[7, 2]]), np.array([[0.9, 0.4]]), np.array([[1, 1]]))
            >>> len(anchors.plot().axes[0].patches)
            2
        """
        from fusionlens.plotting import figure

        with figure(size=(4.8, 1 + 0.3 * self.rows.shape[1])) as (fig, ax):
            names = [f"{j} (class {label})" for j, label in zip(self.rows[row], self.labels[row], strict=True)]
            ax.barh(names[::-1], self.influence[row, ::-1])
            ax.set(xlabel="Influence", ylabel="Training row")
        return fig

    def _repr_html_(self) -> str:
        return self.table._repr_html_()
