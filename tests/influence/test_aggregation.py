import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusionlens.influence.aggregation import AGGREGATES, TELEPORT, borda, markov, weighted

VOTES = np.array([[[3.0, -2, 1], [3, 2, 1], [0, 9, 8], [0, 0, 50]]])
INFLUENCE = np.array([[1.0, 1, 2, -4]])


def test_the_weighted_mean_keeps_signs_and_leaves_out_opponents():
    np.testing.assert_allclose(weighted(VOTES, INFLUENCE), [[6 / 4, 18 / 4, 18 / 4]])


def test_borda_counts_by_absolute_size_and_shares_ties():
    np.testing.assert_array_equal(borda(VOTES, INFLUENCE), [[4, 4, 1]])
    np.testing.assert_array_equal(borda(VOTES[:, 3:], np.ones((1, 1))), [[0.5, 0.5, 2]])


def test_the_chain_settles_on_the_majoritys_winner_where_borda_ties():
    assert list(np.argsort(-markov(VOTES, INFLUENCE)[0])) == [0, 1, 2]


@given(st.integers(0, 1000), st.integers(1, 6), st.integers(2, 7))
def test_the_chain_matches_a_walk_written_out(seed, k, count):
    votes = np.random.default_rng(seed).integers(4, size=(k, count))
    chain = np.zeros((count, count))
    for here in range(count):
        for drawn in range(count):
            chain[here, drawn if sum(votes[:, drawn] > votes[:, here]) > k / 2 else here] += (1 - TELEPORT) / count
    settled = np.linalg.matrix_power(chain + TELEPORT / count, 1024)[0]
    np.testing.assert_allclose(markov(votes[None], np.ones((1, k)))[0], settled, atol=1e-9)


@pytest.mark.parametrize("aggregate", AGGREGATES.values())
def test_a_row_with_no_positive_influence_gets_no_explanation(aggregate):
    np.testing.assert_array_equal(aggregate(VOTES, -np.abs(INFLUENCE)), [[0, 0, 0]])
