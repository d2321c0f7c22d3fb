"""`missing_inputs`: the performance to expect when inputs are missing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fusionlens.errors import InputError
from fusionlens.head import CheckedSample, FusionHead
from fusionlens.missing.costs import TOLERANCE, frontier, greedy_path, prices
from fusionlens.missing.judging import MissingEvaluation, judge, linear_rule, published_method
from fusionlens.missing.measurement import measure_patterns
from fusionlens.missing.patterns import MAX_EXHAUSTIVE, distinct, named, to_measure
from fusionlens.stats.metrics import check_metric

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class MissingInputs:
    """The performance to expect without each subset of the inputs.

    Attributes:
        table: a row a subset. `missing` names it; `expected`, `low` and `high` are `metric` as measured, and `linear`
            is the published rule's forecast. Then come every metric with its interval; `loss`, the fall in AUROC;
            `one_class`, where the model gives everyone the same call; and the `threshold` (as log-odds, `cut`).
        shares: the importance behind the linear rule, inputs by methods.
    """

    metric: str
    table: pd.DataFrame
    shares: pd.DataFrame
    head: FusionHead = field(repr=False)
    rows: CheckedSample = field(repr=False)

    def without(self, *inputs: str) -> pd.Series:
        """The row of `table` for this subset, measured now if the table does not have it."""
        patterns = np.array([self.head.layout.mask(names) for names in ((), inputs, self.head.layout.names)])
        return _table(self.head, self.rows, patterns, self.metric, self.shares).iloc[1]

    def cheapest(self, costs: Mapping[str, float], *, tolerance: float = TOLERANCE) -> pd.DataFrame:
        """The best set of inputs at each cost, cheapest first. Inputs without a cost are free.

        `keeps` marks the sets that lose at most `tolerance` in AUROC, and `surely` those whose whole interval does.
        """
        price, table = prices(self.head.layout, costs), self.table
        if len(price) > MAX_EXHAUSTIVE:
            tried = distinct(named(self.head.layout, table["missing"]), greedy_path(self.head, self.rows, price))
            table = measure_patterns(self.head, self.rows, tried)
        return frontier(table, self.head.layout, price, tolerance).reset_index(drop=True)

    def evaluate(
        self, z: Any, y: Any, *, patients: Any = None, missing: Any = None, seed: int = 0
    ) -> MissingEvaluation:
        """Judge `expected` and the linear rule on test rows, at the thresholds already chosen. Nothing is random."""
        rows = _with_two_classes(self.head.rows(z, y, patients=patients, missing=missing))
        patterns = named(self.head.layout, self.table["missing"])
        test = measure_patterns(self.head, rows, patterns, self.table["cut"].to_numpy())
        return judge(
            self.metric, self.table, test, pd.DataFrame(patterns @ self.shares.to_numpy(), columns=self.shares.columns)
        )

    def plot(self) -> Figure:
        from fusionlens.missing.plots import plot_expected

        return plot_expected(self.table, self.metric)

    def _repr_html_(self) -> str:
        shown = self.table[["missing", "expected", "low", "high", "linear", "one_class"]]
        return shown.to_html(index=False, max_rows=40, float_format="{:.3f}".format)


def missing_inputs(
    head: FusionHead,
    z: Any,
    y: Any,
    *,
    metric: str = "auroc",
    patients: Any = None,
    missing: Any = None,
    patterns: Iterable[Iterable[str]] = (),
    shares: pd.DataFrame | Mapping[str, float] | None = None,
    seed: int = 0,
) -> MissingInputs:
    """Measure the model on held-out rows with each subset of its inputs taken away.

    Past a dozen inputs, the subsets are singles, pairs, those that occur in `missing`, and `patterns`.

    Args:
        z, y: held-out fusion features (rows, columns) and labels.
        metric: what `expected` and `linear` report: auroc, accuracy, balanced_accuracy, sensitivity or specificity.
        patients: each row's patient, for the intervals.
        missing: the inputs that the rows truly lack. A subset is taken away on top of those.
        shares: importance for the linear rule, by input or as inputs by methods. The published average by default.
    """
    check_metric(metric)
    rows = _with_two_classes(head.rows(z, y, patients=patients, missing=missing))
    requested, by_method = named(head.layout, patterns), shares_by_method(head, rows, shares, seed)
    chosen = to_measure(rows.missing, by_method[published_method(by_method)].to_numpy(), requested)
    return MissingInputs(metric, _table(head, rows, chosen, metric, by_method), by_method, head, rows)


def shares_by_method(
    head: FusionHead, rows: CheckedSample, shares: pd.DataFrame | Mapping[str, float] | None, seed: int
) -> pd.DataFrame:
    """A caller's `shares` as inputs by methods, or else the published average measured on `rows`."""
    if shares is None:
        from fusionlens.attribution import importance

        options: dict[str, Any] = {"patients": rows.patients, "missing": rows.missing, "seed": seed}
        shares = importance(head, rows.z, rows.y, method="average", **options).table["share"].to_frame("average")
    frame = shares if isinstance(shares, pd.DataFrame) else pd.Series(shares, dtype=float).to_frame("given")
    head.layout.mask(frame.index)
    return frame.reindex(list(head.layout.names)).fillna(0.0)


def _with_two_classes(rows: CheckedSample) -> CheckedSample:
    if rows.labels.min() == rows.labels.max():
        raise InputError(f"All {len(rows):,} rows have one class, which is too little to tell what an input is worth.")
    return rows


def _table(
    head: FusionHead, rows: CheckedSample, patterns: np.ndarray, metric: str, shares: pd.DataFrame
) -> pd.DataFrame:
    measured = measure_patterns(head, rows, patterns)
    expected, share = measured[metric].to_numpy(), patterns @ shares[published_method(shares)].to_numpy()
    front = measured[["missing"]].assign(
        expected=expected,
        low=measured[f"{metric}_low"],
        high=measured[f"{metric}_high"],
        linear=linear_rule(share, expected[0], expected[-1]),
    )
    return front.join(measured.drop(columns="missing"))
