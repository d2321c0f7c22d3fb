"""How good an explanation is: its recall of a gold set, and its faithfulness to the model.

An explanation is judged by its `places`: (rows, inputs), with 0 for the input that it ranks first.
"""

import numpy as np
from scipy.special import expit

from fusionlens.head import FusionHead, Layout

RESAMPLES = 1000
RESAMPLE_ROWS = 100


def places_of(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rank by absolute value along the last axis. Ties fall at random, so no input gains from being listed first."""
    return np.lexsort((rng.random(values.shape), -np.abs(values))).argsort(-1)


def gold_order(z: np.ndarray, y: np.ndarray, layout: Layout, *, seed: int = 0) -> np.ndarray:
    """The inputs in the order in which a decision tree, grown best split first, takes them up.

    The first m are those that the tree uses when it is pruned back to m inputs. Those it never uses are left out.
    """
    from sklearn.tree import DecisionTreeClassifier

    smallest_leaf = max(2, len(z) // 200)
    classifier = DecisionTreeClassifier(
        max_leaf_nodes=256, min_samples_leaf=smallest_leaf, class_weight="balanced", random_state=seed
    )
    tree = classifier.fit(z, y).tree_
    splits = np.flatnonzero(tree.children_left >= 0)
    splits_in_order = splits[np.argsort(tree.children_left[splits])]  # nodes are numbered as they are made
    inputs = layout.owner[tree.feature[splits_in_order]]
    return np.array(list(dict.fromkeys(inputs)), dtype=np.int64)


def recall(places: np.ndarray, gold: np.ndarray) -> np.ndarray:
    """For each row, the share of the m inputs in `gold` that are among its first m."""
    return (places[:, gold] < len(gold)).mean(1)


def deletion(head: FusionHead, z: np.ndarray, places: np.ndarray, most: int) -> np.ndarray:
    """How far each row's probability has moved as its first 1 to `most` inputs take the training mean: (rows, most).

    The steps are added up whatever their sign, or two important inputs that pull in opposite ways would cancel.
    """
    column_places = places[:, head.layout.owner]
    risks = []
    for deleted in range(most + 1):
        remaining = np.where(column_places < deleted, head.moments.mean, z)
        risks.append(expit(head.logits(remaining)[:, 0]))
    return np.abs(np.diff(risks, axis=0)).cumsum(0).T


def rank_distribution(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """How often each column's mean score takes each rank over resamples of the rows: (columns, ranks).

    Scores are not negative, and the highest ranks first.
    """
    resamples = rng.integers(len(scores), size=(RESAMPLES, min(RESAMPLE_ROWS, len(scores))))
    mean_scores = np.stack([scores[rows].mean(0) for rows in resamples])
    places = places_of(mean_scores.round(12), rng)
    counts = np.stack([np.bincount(column, minlength=scores.shape[1]) for column in places.T])
    return counts / RESAMPLES
