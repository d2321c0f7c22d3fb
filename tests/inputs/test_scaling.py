import numpy as np
import pytest
from scipy.stats import rankdata

from fusionlens.inputs.scaling import Ranks


def test_skewed_values_become_standard_ranks_distances_and_marks():
    values = np.random.default_rng(0).lognormal(sigma=0.5, size=(5000, 1))
    values[:1000] = np.nan
    columns = Ranks.fit(values, np.arange(5000), np.ones(5000, bool)).columns(values, np.isnan(values[:, 0]))
    assert np.corrcoef(columns[1000:, 0], rankdata(values[1000:]))[0, 1] > 0.995
    np.testing.assert_allclose(columns.mean(0), 0, atol=0.03)
    np.testing.assert_allclose([*columns[1000:, :2].std(0), columns[:, 2].std()], 1, atol=0.05)
    assert list(columns[0]) == pytest.approx([0, 0, 2])


def test_an_absurd_value_stands_out_and_a_constant_column_stays_silent():
    fitted = Ranks.fit(
        np.column_stack([np.linspace(36, 40, 100), np.full(100, 7), np.full(100, np.nan)]),
        np.arange(100),
        np.ones(100, bool),
    )
    (columns,) = fitted.columns(np.array([[104.0, 9, 1]]), np.array([False]))
    assert columns[0] > 6
    assert list(columns[[1, 2, 4, 5, 6]]) == [0] * 5
