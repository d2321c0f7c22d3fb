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
    """Column 0 is each new row's anchor patient. Where even its influence is not positive, no row supports the call."""

    rows: np.ndarray  # (new rows, k), positions among the training rows, most influential first
    influence: np.ndarray  # (new rows, k)
    labels: np.ndarray  # (new rows, k), the classes of those training rows

    @property
    def table(self) -> pd.DataFrame:
        """A row for each pair of a new row and one of its anchors."""
        count, k = self.rows.shape
        index = pd.MultiIndex.from_product([range(count), range(1, k + 1)], names=["row", "rank"])
        columns = {"training_row": self.rows, "influence": self.influence, "label": self.labels}
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)

    def plot(self, row: int = 0) -> Figure:
        """The influence of one new row's anchors."""
        from fusionlens.plotting import figure

        with figure(size=(4.8, 1 + 0.3 * self.rows.shape[1])) as (fig, ax):
            names = [f"{j} (class {label})" for j, label in zip(self.rows[row], self.labels[row], strict=True)]
            ax.barh(names[::-1], self.influence[row, ::-1])
            ax.set(xlabel="Influence", ylabel="Training row")
        return fig

    def _repr_html_(self) -> str:
        return self.table._repr_html_()
