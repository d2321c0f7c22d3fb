import numpy as np
import pytest
import torch
from scipy.special import expit, logit

from fusionlens.head import FusionHead, Layout
from fusionlens.influence import Anchors, quality
from fusionlens.influence.explanations import aggregates, attributions


def additive_head(z):
    """Its probability is 0.5 + 0.2 a - 0.2 b + 0.01 (c1 + c2), so every attribution is known."""
    module = torch.nn.Linear(4, 1)
    module.load_state_dict({"weight": torch.tensor([[0.2, -0.2, 0.01, 0.01]]), "bias": torch.tensor([0.5])})
    return FusionHead(module, {"a": 1, "b": 1, "c": 2}, z, output="probabilities")


Z = np.array([[1.0, 1, 1, 1], [-1, 0, -1, -1], [0, -1, 0, 0]])


def test_aggregates_describe_the_anchors_and_not_the_row():
    head, anchors = additive_head(Z), Anchors(np.array([[2, 0]]), np.array([[3.0, 1]]), np.zeros((1, 2)))
    found = aggregates(head, Z, anchors)
    for plain, values in attributions(head, Z).items():
        np.testing.assert_allclose(values[0], [0.2, -0.2, 0.02], atol=1e-5)
        np.testing.assert_allclose(found["W" + plain], [[0.05, 0.1, 0.005]], atol=1e-5)
    assert list(found) == ["WSHAP", "BSHAP", "MSHAP", "WIG", "BIG", "MIG"]


def test_deletion_does_not_let_opposite_inputs_cancel():
    head = additive_head(Z)
    assert expit(head.logits(Z[:1])) == pytest.approx(expit(logit(0.52)))
    curves = quality.deletion(head, Z[[0, 0]], np.array([[0, 1, 2], [1, 2, 0]]), 3)
    np.testing.assert_allclose(curves, [[0.2, 0.4, 0.42], [0.02, 0.22, 0.42]], atol=1e-5)


def test_recall_of_a_ranking_and_of_ties():
    rng, gold = np.random.default_rng(0), np.array([0, 1])
    assert quality.recall(quality.places_of(np.array([[-5, 1, 3, 0]]), rng), gold) == [0.5]
    assert quality.recall(quality.places_of(np.zeros((4000, 8)), rng), gold).mean() == pytest.approx(2 / 8, abs=0.02)


def test_the_gold_set_is_what_the_smallest_trees_use():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(3000, 6))
    y = (3 * z[:, 4] + 1.5 * z[:, 0] + 0.7 * z[:, 2] > 0).astype(int)
    order = quality.gold_order(z, y, Layout(("a", "b", "c", "d"), (1, 1, 1, 3)))
    assert list(order[:3]) == [3, 0, 2]


def test_rank_distribution_splits_equal_methods_evenly():
    rng = np.random.default_rng(0)
    scores = rng.random((300, 1)) + np.array([0, 1, 1])
    expected = [[0, 0, 1], [0.5, 0.5, 0], [0.5, 0.5, 0]]
    np.testing.assert_allclose(quality.rank_distribution(scores, rng), expected, atol=0.05)
