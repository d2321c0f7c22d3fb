"""What an audit says about importance: one method's shares, and how far the published methods agree with it."""

from dataclasses import dataclass
from math import ceil

import numpy as np
import pandas as pd

from fusionlens.attribution.game import By
from fusionlens.attribution.results import Importance
from fusionlens.attribution.shares import DEFAULT, PUBLISHED, WITHOUT_FEATURES, ShareEstimator
from fusionlens.head import CheckedSample, FeaturePredictor, Predictor, Sample
from fusionlens.head.predictor import require_inputs
from fusionlens.stats.resampling import interval

_COMPARED_VALUES = 200_000  # rows times columns that the methods for comparison are run on
_LEAST_COMPARED_ROWS = 200
_WIDEST_COMPARED = 1024  # columns; past this, the methods for comparison score whole inputs
_TOLERANCE = 0.1  # a row's errors average out in a share


@dataclass(frozen=True)
class ImportanceAssessment:
    """An audit's answer on importance, as `.results.importance`. It holds aggregates only.

    Attributes:
        default: the shares that the audit reports, by the method that it was asked for.
        shares, low, high: inputs by methods: that method first, then the published four and their "average".
            A predictor without fusion features has only the methods that need none.
        cosine, rmse: methods by methods, the agreement of their shares.
        falls: by input, the `fall` in the metric when it is shuffled, with `low` and `high`.
        moves: by input, how far it moves a row's probability on average (`move`, the mean absolute Shapley
            value), with `low` and `high`. An input can move predictions without improving them.
        metric: what the methods that shuffle measured.
        rows: the number of validation rows.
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
    head: Predictor, sample: Sample, *, method: str | None = None, metric: str = "auroc", seed: int = 0
) -> ImportanceAssessment:
    """Score validation rows by one method, and by the published methods for comparison.

    Args:
        head: the model.
        sample: labelled rows that it was not trained on.
        method, metric, seed: as for `importance`.

    Returns:
        Every method's shares, and how far they agree.

    Raises:
        InputError: if the rows do not suit the model, or it cannot be scored by `method`.

    Example:
        >>> import fusionlens as fl
        >>> z = np.random.default_rng(0).normal(size=(100, 2))
        >>> head = fl.FusionHead(lambda rows: rows[:, 0], {"lactate": 1, "age": 1}, train=z)
        >>> list(assess_importance(head, Sample(z, z[:, 0] > 0)).shares)
        ['reliance', 'gradient', 'permutation', 'lime', 'shap', 'average']
    """
    predictor = require_inputs(head, "Importance")
    rows = predictor.rows_of(sample)
    on_all_rows = ShareEstimator(predictor, rows, metric, tolerance=_TOLERANCE, seed=seed)
    reported = on_all_rows.importance(method)

    most_compared = max(_LEAST_COMPARED_ROWS, _COMPARED_VALUES // predictor.layout.width)
    for_comparison = on_all_rows
    if len(rows) > most_compared:
        some_rows = _stratified_sample(rows, most_compared, seed)
        for_comparison = ShareEstimator(predictor, some_rows, metric, tolerance=_TOLERANCE, seed=seed)
    has_features = isinstance(predictor, FeaturePredictor)
    by: By = "column" if has_features and predictor.layout.width <= _WIDEST_COMPARED else "input"
    tables = {reported.method: reported.table}
    if DEFAULT not in tables:
        tables[DEFAULT] = on_all_rows.importance().table
    for name in (*PUBLISHED, "average"):
        if name not in tables and (has_features or name in WITHOUT_FEATURES):
            tables[name] = for_comparison.importance(name, by).table

    def by_method(column: str) -> pd.DataFrame:
        return pd.DataFrame({name: table[column] for name, table in tables.items()})

    shares = by_method("share")
    cosine, rmse = agreement(shares)
    weights = for_comparison.weights
    moves = weights @ for_comparison.row_scores("shap", "input") / weights.sum(1, keepdims=True)
    return ImportanceAssessment(
        default=reported,
        shares=shares,
        low=by_method("low"),
        high=by_method("high"),
        cosine=cosine,
        rmse=rmse,
        falls=_with_interval("fall", on_all_rows.falls("input"), shares.index),
        moves=_with_interval("move", moves, shares.index),
        metric=metric,
        rows=len(rows),
        compared_rows=len(for_comparison.rows),
        compared_by=by,
    )


def agreement(shares: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """How far every two methods agree.

    Args:
        shares: inputs by methods.

    Returns:
        The cosine similarity and the RMSE, each methods by methods. A column of zeros has no cosine.

    Example:
        >>> cosine, rmse = agreement(pd.DataFrame({"lime": [1.0, 0.0], "shap": [0.5, 0.5]}))
        >>> print(cosine.at["lime", "shap"].round(2), rmse.at["lime", "shap"])
        0.71 0.5
    """
    methods = shares.columns
    values = shares.to_numpy().T
    norms = np.linalg.norm(values, axis=1)
    unit = values / np.where(norms > 0, norms, np.nan)[:, None]
    rmse = np.sqrt(np.square(values[:, None] - values).mean(-1))
    return pd.DataFrame(unit @ unit.T, methods, methods), pd.DataFrame(rmse, methods, methods)


def _with_interval(name: str, resampled: np.ndarray, inputs: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(np.column_stack(interval(resampled)), inputs, [name, "low", "high"])


def _stratified_sample(rows: CheckedSample, count: int, seed: int) -> CheckedSample:
    """About `count` rows at random, with every class in proportion and none left out."""
    rng = np.random.default_rng(seed)
    kept_by_class = []
    for label in np.unique(rows.labels):
        members = np.flatnonzero(rows.labels == label)
        kept_by_class.append(rng.permutation(members)[: ceil(count * len(members) / len(rows))])
    kept = np.concatenate(kept_by_class)
    return CheckedSample(rows.z[kept], rows.labels[kept], pd.factorize(rows.patients[kept])[0], rows.missing[kept])
