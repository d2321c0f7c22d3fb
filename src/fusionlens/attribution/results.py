"""What the attribution methods return."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_BARS = 20


@dataclass(frozen=True)
class Importance:
    """Each input's share of what the model relies on.

    Attributes:
        table: a row an input, with its `share` and a 95% interval (`low`, `high`). The shares add up to 1, or are
            all 0 if no input has any effect.
        method: the method that gave the shares.
        by: "input" if whole inputs were scored, "column" if columns were scored and summed.
        note: why the shares should not be taken at face value; empty if they can be.

    Example:
        >>> import fusionlens as fl
        >>> z = np.random.default_rng(0).normal(size=(100, 2))
        >>> head = fl.FusionHead(lambda rows: rows[:, 0], {"lactate": 1, "age": 1}, train=z)
        >>> shares = fl.importance(head, z, y=z[:, 0] > 0)
        >>> shares.method, shares.table["share"].idxmax()
        ('reliance', 'lactate')
    """

    table: pd.DataFrame
    method: str
    by: str
    note: str = ""

    def plot(self, truth: dict[str, float] | None = None) -> Figure:
        """Draw a bar for each of the largest shares, with its interval.

        Args:
            truth: each input's true share, to mark beside its bar.

        Returns:
            A Matplotlib figure.

        Example:
            >>> import fusionlens as fl
            >>> z = np.random.default_rng(0).normal(size=(100, 2))
            >>> y = z[:, 0] > 0
            >>> head = fl.FusionHead(lambda rows: rows[:, 0], {"lactate": 1, "age": 1}, train=z)
            >>> fl.importance(head, z, y).plot().axes[0].get_xlabel()
            'Share of importance'
        """
        from matplotlib.ticker import PercentFormatter

        from fusionlens.plotting import BLUE, ORANGE, figure

        shown = self.table.nlargest(_MOST_BARS, "share")[::-1]
        with figure(size=(6.4, 1.1 + 0.3 * len(shown))) as (fig, ax):
            ax.barh(shown.index, shown["share"], color=BLUE, height=0.65)
            ax.hlines(shown.index, shown["low"], shown["high"], color="black", label="95% interval")
            if truth:
                ax.plot(shown.index.map(truth), shown.index, "D", color=ORANGE, clip_on=False, zorder=3, label="truth")
            ax.set(xlabel="Share of importance" + _left_out(len(self.table)), xlim=(0, None))
            ax.locator_params("x", steps=[1, 2, 5, 10])
            ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2)
        return fig

    def _repr_html_(self) -> str:
        styled = self.table.style.format("{:.3f}").format_index(escape="html")
        return styled.set_caption(f"Importance: {self.method}, by {self.by}. {self.note}").to_html()


@dataclass(frozen=True)
class Contributions:
    """What each player adds to each row's probability. A row's `values` add up to `prediction - baseline`.

    Attributes:
        values: rows by players.
        prediction, baseline: (rows,), the probability of the `explained` class at the row and at the training mean.
        explained: (rows,), 1 for two classes, and the predicted class for more.
        error: the estimated relative L2 error of sampled values, and 0 for exact ones. For integrated gradients, the
            relative amount by which the rows' values fail to add up.
        interactions: rows by pairs of players, if they were asked for.

    Example:
        >>> import fusionlens as fl
        >>> head = fl.FusionHead(lambda z: z.sum(1), {"lactate": 1, "age": 1}, train=[[-1.0, -1.0], [1.0, 1.0]])
        >>> patient = fl.shapley(head, [[1.0, 1.0]])
        >>> patient.baseline, patient.values.to_numpy().round(2), patient.prediction.round(2)
        (array([0.5]), array([[0.19, 0.19]]), array([0.88]))
    """

    values: pd.DataFrame
    prediction: np.ndarray
    baseline: np.ndarray
    explained: np.ndarray
    error: float
    interactions: pd.DataFrame | None = None

    def plot(self, row: int | None = None) -> Figure:
        """Draw the largest contributions.

        Args:
            row: the position of the row to draw. Without it, the spread over all rows is drawn.

        Returns:
            A Matplotlib figure.

        Raises:
            IndexError: if there is no such row.

        Example:
            >>> import fusionlens as fl
            >>> z = np.random.default_rng(0).normal(size=(100, 2))
            >>> y = z[:, 0] > 0
            >>> head = fl.FusionHead(lambda rows: rows[:, 0], {"lactate": 1, "age": 1}, train=z)
            >>> fl.shapley(head, z).plot(row=0).axes[0].get_xlabel()
            'Contribution to the probability'
        """
        from fusionlens.plotting import BLUE, GREY, RED, figure

        values = self.values if row is None else self.values.iloc[[row]]
        shown = values[values.abs().mean().nlargest(_MOST_BARS).index[::-1]]
        with figure(size=(6.4, 1.2 + 0.3 * shown.shape[1])) as (fig, ax):
            if len(shown) == 1:
                ax.barh(shown.columns, shown.iloc[0], color=np.where(shown.iloc[0] > 0, RED, BLUE), height=0.65)
                ax.set_title(f"From {self.baseline[row or 0]:.2f} at the mean to {self.prediction[row or 0]:.2f}")
            else:
                low, lower, median, upper, high = shown.quantile([0.025, 0.25, 0.5, 0.75, 0.975]).to_numpy()
                ax.hlines(shown.columns, low, high, color=BLUE, linewidth=1, label="95% of rows")
                ax.hlines(shown.columns, lower, upper, color=BLUE, linewidth=6, label="half of rows")
                ax.plot(median, shown.columns, "|", color="black", markersize=10, label="median")
                ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3)
            ax.axvline(0, color=GREY, linewidth=0.8)
            ax.set_ylim(-0.6, shown.shape[1] - 0.4)
            ax.set_xlabel("Contribution to the probability" + _left_out(values.shape[1]))
        return fig

    def _repr_html_(self) -> str:
        return self.values.assign(**{"(prediction)": self.prediction}).to_html(max_rows=12, float_format="%.3f")


def _left_out(count: int) -> str:
    return f" (the largest {_MOST_BARS} of {count})" if count > _MOST_BARS else ""
