"""LIME and permutation against their peers on the same head, and an audit's time."""

import numpy as np
import torch
from captum._utils.models.linear_model import SkLearnLinearRegression
from captum.attr import FeaturePermutation, LimeBase
from lime.lime_tabular import LimeTabularExplainer
from sklearn.base import BaseEstimator
from sklearn.inspection import permutation_importance

import fusionlens as fl
from benchmarks.harness import Result, seconds, speedup
from benchmarks.heads import probability, trained_head
from fusionlens.attribution import assess_importance
from fusionlens.head import Folds

DRAWS, REPEATS = 1000, 10


def main():
    for columns in (40, 128):
        yield lime(columns)
    for columns in (40, 128):
        for metric in ("accuracy", "auroc"):
            yield permutation(columns, metric)
    head, z, y = trained_head(40)
    taken = seconds(lambda: assess_importance(Folds.single(head, fl.Sample(z, y), fl.Sample(z, y))))
    yield Result("All methods of an audit, 2,000 rows by 40 columns", f"{taken:.2f} s", "3 s", taken <= 3)


def lime(columns):
    head, z, _ = trained_head(columns)
    predict, spread = probability(head), torch.tensor(head.moments.spread, dtype=torch.float32)
    package = LimeTabularExplainer(
        head.train, "regression", discretize_continuous=False, sample_around_instance=True, feature_selection="none"
    )
    captum = LimeBase(
        predict,
        SkLearnLinearRegression(),
        lambda row, drawn, _, **__: torch.exp(-((row - drawn) / spread).square().sum() / (1.125 * columns)),
        lambda row, **_: row + spread * torch.randn_like(row),
        False,
        None,
        lambda drawn, row, **_: drawn,
    )

    def with_package(rows):
        return [package.explain_instance(row, predict, num_samples=DRAWS, num_features=columns) for row in rows.numpy()]

    def with_captum(rows):
        return [captum.attribute(row[None], n_samples=DRAWS, perturbations_per_eval=DRAWS) for row in rows]

    # Both peers loop over rows, so they are timed on a few and scaled.
    peers = {"lime": seconds(lambda: with_package(z[:50])) / 50, "Captum": seconds(lambda: with_captum(z[:5])) / 5}
    best, ours = min(peers, key=peers.get), seconds(lambda: fl.importance(head, z, method="lime", draws=DRAWS))
    return speedup(f"LIME, {columns} columns, 2,000 rows, {DRAWS:,} draws", ours, peers[best] * len(z), best, 20)


class Fitted(BaseEstimator):
    def fit(self, z, y):
        return self


def permutation(columns, metric):
    """Our time includes the intervals, which the peers do not give. They get a metric with no checks of its input."""
    head, z, y = trained_head(columns)
    predict, positive = probability(head), y.numpy() == 1

    def score(risk):
        if metric == "accuracy":
            return ((risk >= 0.5) == positive).mean()
        return np.searchsorted(np.sort(risk[~positive]), np.sort(risk[positive])).mean() / (~positive).sum()

    def with_sklearn():
        permutation_importance(Fitted(), z.numpy(), y, scoring=lambda _, x, __: score(predict(x)), n_repeats=REPEATS)

    def with_captum(batch):
        def forward(rows):  # every row carries its batch's score, which lets Captum evaluate several columns at once
            scores = [score(risk) for risk in predict(rows).view(-1, len(z)).numpy()]
            return torch.tensor(scores).repeat_interleave(len(z))

        for _ in range(REPEATS):
            FeaturePermutation(forward).attribute(z, perturbations_per_eval=batch)

    peers = {
        "scikit-learn": seconds(with_sklearn, 2),
        "Captum": min(seconds(lambda n=n: with_captum(n), 1) for n in (1, 4)),
    }
    ours = seconds(lambda: fl.importance(head, z, y, method="permutation", metric=metric, repeats=REPEATS))
    best = min(peers, key=peers.get)
    return speedup(f"Permutation, {metric}, {columns} columns, 2,000 rows", ours, peers[best], best, 2)
