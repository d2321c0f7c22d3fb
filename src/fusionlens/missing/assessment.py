"""Everything that an audit says about missing inputs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fusionlens.head import FusionHead, Sample
from fusionlens.missing.costs import TOLERANCE, frontier, greedy_path, prices
from fusionlens.missing.judging import MissingEvaluation
from fusionlens.missing.loss import missing_inputs
from fusionlens.missing.patterns import MAX_EXHAUSTIVE, by_pattern


@dataclass(frozen=True)
class MissingAssessment:
    """Aggregates only.

    Attributes:
        table: the table of `MissingInputs`, with the number of held-out `rows` that truly lack just that subset.
        test: the same subsets on test rows.
        cheapest: as from `MissingInputs.cheapest`, indexed like `table`; None without costs.
    """

    inputs: tuple[str, ...]
    class_counts: tuple[int, ...]  # of the held-out rows
    table: pd.DataFrame
    test: MissingEvaluation
    cheapest: pd.DataFrame | None = None


def assess_missing(
    head: FusionHead,
    validation: Sample,
    test: Sample,
    shares: pd.DataFrame,
    *,
    metric: str = "auroc",
    costs: Mapping[str, float] | None = None,
    patterns: Iterable[Iterable[str]] = (),
    seed: int = 0,
) -> MissingAssessment:
    """Measure the subsets on `validation` and judge them on `test`. `shares` is inputs by importance methods."""
    layout = head.layout
    rows = head.rows_of(validation)
    price = prices(layout, costs or {})
    if len(price) > MAX_EXHAUSTIVE and price.any():
        patterns = [*patterns, *map(layout.named, greedy_path(head, rows, price))]
    loss = missing_inputs(
        head, rows.z, rows.y, metric=metric, patients=rows.patients, missing=rows.missing,
        patterns=patterns, shares=shares, seed=seed,
    )  # fmt: skip
    lacking = {layout.named(pattern): len(positions) for pattern, positions in by_pattern(rows.missing)}
    return MissingAssessment(
        inputs=layout.names,
        class_counts=tuple(np.bincount(rows.labels, minlength=head.classes).tolist()),
        table=loss.table.assign(rows=[lacking.get(subset, 0) for subset in loss.table["missing"]]),
        test=loss.evaluate(test.z, test.y, patients=test.patients, missing=test.missing),
        cheapest=frontier(loss.table, layout, price, TOLERANCE) if price.any() else None,
    )
