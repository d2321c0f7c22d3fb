"""The networks' AUROC and AUPRC beside their baselines, on the test rows and cross-validated."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from fusionlens.cohort import Cohort
from fusionlens.stats.estimates import Estimate, area_under_roc, difference
from fusionlens.stats.resampling import interval, patient_weights

BOOSTING, SAPS = "gradient boosting", "SAPS II score"


def folds_of(cohort: Cohort, count: int, seed: int) -> list[Cohort]:
    """The cohort split anew, so that each patient is tested once; none if some fold would lack a class."""
    labels = cohort.table.groupby("patient")["label"].max()
    if not count or np.bincount(labels, minlength=2).min() < count:
        return []
    dealt = labels.sample(frac=1, random_state=seed).sort_values(kind="stable").index
    fold = cohort.table["patient"].map(pd.Series(np.arange(len(dealt)) % count, dealt))
    splits = [np.select([fold == n, fold == (n + 1) % count], ["test", "validation"], "train") for n in range(count)]
    return [replace(cohort, table=cohort.table.assign(split=split)) for split in splits]


def boosting_scores(cohort: Cohort, seed: int) -> np.ndarray:
    """The test rows' log-odds from shallow trees, which see the gaps as they are and stop on the validation rows."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    train, validation = cohort.rows_of("train"), cohort.rows_of("validation")
    table = pd.get_dummies(cohort.table[[field for name, spec in cohort.inputs.items() for field in spec.fields(name)]])
    x, y = table.loc[:, table.iloc[train].notna().any()].to_numpy(float), cohort.table["label"].to_numpy()
    trees = HistGradientBoostingClassifier(
        learning_rate=0.05,
        max_iter=500,
        max_depth=3,
        min_samples_leaf=int(np.clip(len(train) // 10, 1, 40)),
        early_stopping=True,
        n_iter_no_change=20,
        random_state=seed,
    )
    trees.fit(x[train], y[train], X_val=x[validation], y_val=y[validation])
    return trees.decision_function(x[cohort.rows_of("test")])


def judge(cohort: Cohort, folds: list[Cohort], scores: dict[tuple[str, int], np.ndarray], seed: int) -> pd.DataFrame:
    """A row a model. `scores` are those of the test rows: under 0 for the cohort, and from 1 for its folds."""
    if "saps_ii" in cohort.table:
        points = cohort.table["saps_ii"].to_numpy()
        scores = scores | {(SAPS, n): points[split.rows_of("test")] for n, split in enumerate([cohort, *folds])}
    test = cohort.table.iloc[cohort.rows_of("test")]
    y, patients = test["label"].to_numpy(), pd.factorize(test["patient"])[0]
    weights, rows = patient_weights(patients, seed=seed), {}
    for name in dict.fromkeys(name for name, _ in scores):
        rows[name] = area_under_roc(scores[name, 0][:, None], y, patients).columns("auroc")
        precision = interval(_average_precision(scores[name, 0], y, weights))
        rows[name] |= dict(zip(("auprc", "auprc_low", "auprc_high"), map(float, precision), strict=True))
    if folds:
        crossed = {name: _crossed(folds, [scores[name, n + 1] for n in range(len(folds))]) for name in rows}
        for name, found in crossed.items():
            rows[name] |= found.columns("crossed") | difference(found, crossed[BOOSTING]).columns("gap")
    return pd.DataFrame.from_dict(rows, orient="index")


def _average_precision(score: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    from sklearn.metrics import average_precision_score

    return np.array([average_precision_score(y, score, sample_weight=w) if w @ y else np.nan for w in weights])


def _crossed(folds: list[Cohort], scores: list[np.ndarray]) -> Estimate:
    """Scores are ranked within their fold, as two folds' models need not agree on a scale."""
    tested = pd.concat(fold.table.iloc[fold.rows_of("test")] for fold in folds)
    ranks = np.concatenate([(rankdata(some) - 0.5) / len(some) for some in scores])
    return area_under_roc(ranks[:, None], tested["label"].to_numpy(), pd.factorize(tested["patient"])[0])
