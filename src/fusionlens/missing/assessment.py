"""Everything that an audit says about missing inputs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fusionlens.head import Predictor, Sample
from fusionlens.head.predictor import require_inputs
from fusionlens.missing.costs import TOLERANCE, frontier, greedy_path, prices
from fusionlens.missing.evaluation import MissingEvaluation
from fusionlens.missing.loss import missing_inputs
from fusionlens.missing.patterns import MAX_EXHAUSTIVE, countable


@dataclass(frozen=True)
class MissingAssessment:
    """An audit's answer on missing inputs, as `.results.missing`. It holds aggregates only.

    Attributes:
        table: the table of `MissingInputs`, with the number of validation `rows` that truly lack just that subset.
            That is 0 where it would give away a group of fewer than 11 patients.
        test: the same subsets on test rows.
        cheapest: as from `MissingInputs.cheapest`, indexed like `table`; None without costs.
    """

    inputs: tuple[str, ...]
    class_counts: tuple[int, ...]  # of the validation rows
    table: pd.DataFrame
    test: MissingEvaluation
    cheapest: pd.DataFrame | None = None


def assess_missing(
    head: Predictor,
    validation: Sample,
    test: Sample,
    shares: pd.DataFrame,
    *,
    metric: str = "auroc",
    costs: Mapping[str, float] | None = None,
    patterns: Iterable[Iterable[str]] = (),
    seed: int = 0,
) -> MissingAssessment:
    """Measure each subset of the inputs on validation rows, and judge those forecasts on test rows.

    Args:
        head: the model.
        validation, test: labelled rows of different patients, on which it was not trained.
        shares: importance for the linear rule, inputs by methods.
        metric, patterns, seed: as for `missing_inputs`.
        costs: what each input costs, to find the cheapest sets that keep performance.

    Returns:
        The forecasts, their outcomes and the cheapest sets.

    Raises:
        InputError: if the rows do not suit the model or are all of one class, or a name is unknown.

    Example:
        >>> import fusionlens as fl
        >>> z = np.random.default_rng(0).normal(size=(100, 2))
        >>> y = z[:, 0] > 0
        >>> head = fl.FusionHead(lambda rows: rows[:, 0], {"lactate": 1, "age": 1}, train=z)
        >>> shares = pd.DataFrame({"given": {"lactate": 1.0}})
        >>> assess_missing(head, Sample(z[:50], y[:50]), Sample(z[50:], y[50:]), shares).table["loss"].tolist()
        [0.0, 0.5, 0.0, 0.5]
    """
    predictor = require_inputs(head, "Measuring missing inputs")
    layout = predictor.layout
    rows = predictor.rows_of(validation)
    price = prices(layout, costs or {})
    if len(price) > MAX_EXHAUSTIVE and price.any():
        patterns = [*patterns, *map(layout.named, greedy_path(predictor, rows, price))]
    loss = missing_inputs(
        predictor,
        rows.z,
        rows.y,
        metric=metric,
        patients=rows.patients,
        missing=rows.missing,
        patterns=patterns,
        shares=shares,
        seed=seed,
    )
    row_counts = {layout.named(pattern): count for pattern, count in countable(rows.missing, rows.patients)}
    return MissingAssessment(
        inputs=layout.names,
        class_counts=tuple(np.bincount(rows.labels, minlength=predictor.classes).tolist()),
        table=loss.table.assign(rows=[row_counts.get(subset, 0) for subset in loss.table["missing"]]),
        test=loss.evaluate(test.z, test.y, patients=test.patients, missing=test.missing),
        cheapest=frontier(loss.table, layout, price, TOLERANCE) if price.any() else None,
    )
