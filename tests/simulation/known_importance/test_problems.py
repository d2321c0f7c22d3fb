import numpy as np
import pytest

from fusionlens.simulation.known_importance import PROBLEMS


@pytest.mark.parametrize("number", PROBLEMS)
def test_gradient_matches_central_differences(number):
    z = np.random.default_rng(0).normal(1, 1, (20, 4, 10))  # some features are negative
    problem, steps = PROBLEMS[number], 1e-6 * np.eye(40).reshape(40, 4, 10)
    slopes = np.stack([(problem.value(z + step) - problem.value(z - step)) / 2e-6 for step in steps], 1)
    np.testing.assert_allclose(problem.gradient(z).reshape(20, 40), slopes, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("number", "shares"),
    [
        *enumerate(np.eye(4), 1),
        (5, [0.5, 0.5, 0, 0]),
        (6, [0, 0, 0.5, 0.5]),
        (7, [0.25] * 4),
        (8, np.array([0.5, np.log(64), 0, 0]) / (0.5 + np.log(64))),
        (9, np.array([4, 1, 2, 0.5]) / 7.5),
        (10, [0.5, 0, 0.5, 0]),
    ],
)
def test_true_importance_at_the_mean(number, shares):
    np.testing.assert_allclose(PROBLEMS[number].importance(np.full((3, 4, 10), 4.0)), shares)
