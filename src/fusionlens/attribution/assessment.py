"""What an audit says about importance: one method's shares, and how far the published methods agree with it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fusionlens.attribution.game import By
from fusionlens.attribution.results import Importance
from fusionlens.attribution.shares import DEFAULT, PUBLISHED, ShareEstimator
from fusionlens.head import CheckedSample, FusionHead, Sample
from fusionlens.stats.resampling import interval

_COMPARED_VALUES = 200_000  # rows times columns that the methods for comparison are run on
_LEAST_COMPARED_ROWS = 200
_WIDEST_COMPARED = 1024  # columns; past this, the methods for comparison score whole inputs
_TOLERANCE = 0.1  # a row's errors average out in a share


@dataclass(frozen=True)
class ImportanceAssessment:
    """Aggregates only.

    Attributes:
        default: the shares that the audit reports, by the method that it was asked for.
        shares, low, high: inputs by methods: that method first, then the published four and their "average".
        cosine, rmse: methods by methods, the agreement of their shares.
        falls: by input, the `fall` in the metric when it is shuffled, with `low` and `high`.
        moves: by input, how far it moves a row's probability on average (`move`, the mean absolute Shapley
            value), with `low` and `high`. An input can move predictions without improving them.
        compared_rows, compared_by: how many of the rows the other methods were run on, and on which players.
    """

    default: Importance
    shares: pd.DataFrame
    low: pd.DataFrame
    high: pd.DataFrame
    cosine: pd.DataFrame
    rmse: pd.DataFrame
    falls: pd.DataFrame
    moves: pd.DataFrame
    metric: str
    rows: int
    compared_rows: int
    compared_by: str


def assess_importance(
    head: FusionHead, sample: Sample, *, method: str | None = None, metric: str = "auroc", seed: int = 0
) -> ImportanceAssessment:
    """Score held-out rows by `method`, and by the published methods for comparison."""
    rows = head.rows_of(sample)
    scorer = ShareEstimator(head, rows, metric, tolerance=_TOLERANCE, seed=seed)
    chosen = scorer.importance(method)
    most = max(_LEAST_COMPARED_ROWS, _COMPARED_VALUES // head.layout.width)
    others = (
        scorer
        if len(rows) <= most
        else ShareEstimator(head, _some(rows, most, seed), metric, tolerance=_TOLERANCE, seed=seed)
    )
    by: By = "column" if head.layout.width <= _WIDEST_COMPARED else "input"
    tables = {chosen.method: chosen.table}
    for name in (DEFAULT, *PUBLISHED, "average"):
        if name not in tables:
            tables[name] = (scorer.importance() if name == DEFAULT else others.importance(name, by)).table
    shares, low, high = (
        pd.DataFrame({name: table[column] for name, table in tables.items()}) for column in ("share", "low", "high")
    )
    falls = pd.DataFrame(np.column_stack(interval(scorer.falls("input"))), shares.index, ["fall", "low", "high"])
    sizes = others.weights @ others.row_scores("shap", "input") / others.weights.sum(1, keepdims=True)
    moves = pd.DataFrame(np.column_stack(interval(sizes)), shares.index, ["move", "low", "high"])
    return ImportanceAssessment(
        chosen, shares, low, high, *agreement(shares), falls, moves, metric, len(rows), len(others.rows), by
    )


def agreement(shares: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The cosine similarity and the RMSE between every two columns of shares. A column of zeros has no cosine."""
    values = shares.to_numpy().T
    norms = np.linalg.norm(values, axis=1)
    unit = values / np.where(norms > 0, norms, np.nan)[:, None]
    rmse = np.sqrt(np.square(values[:, None] - values).mean(-1))
    return pd.DataFrame(unit @ unit.T, shares.columns, shares.columns), pd.DataFrame(
        rmse, shares.columns, shares.columns
    )


def _some(rows: CheckedSample, count: int, seed: int) -> CheckedSample:
    """About `count` rows at random, with every class in proportion and none left out."""
    rng, y = np.random.default_rng(seed), rows.labels
    classes = [np.flatnonzero(y == k) for k in np.unique(y)]
    kept = np.concatenate([rng.permutation(members)[: -(-count * len(members) // len(y))] for members in classes])
    return CheckedSample(rows.z[kept], y[kept], pd.factorize(rows.patients[kept])[0], rows.missing[kept])
