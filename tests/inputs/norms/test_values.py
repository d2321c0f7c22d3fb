import numpy as np
import pytest

from fusionlens.inputs.norms.values import NumberNorm

DRAWS = {
    "normal": lambda rng, n: rng.normal(0, 3, n),
    "near zero": lambda rng, n: rng.normal(3, 1, n),
    "skewed": lambda rng, n: rng.lognormal(0, 0.8, n),
    "capped": lambda rng, n: np.minimum(101 - rng.exponential(3, n), 100).round(),
    "count": lambda rng, n: rng.poisson(6, n).astype(float),
    "rare zeros": lambda rng, n: np.where(np.arange(n) % 120 == 0, 0, rng.exponential(5, n)),
    "rare flag": lambda rng, n: (np.arange(n) % 500 == 0).astype(float),
    "rare dose": lambda rng, n: np.where(np.arange(n) % 80 == 0, rng.uniform(5, 400, n), 0),
}


def norm_of(values, patients=None):
    patients = np.arange(len(values)) if patients is None else patients
    return NumberNorm.fit(values, patients, np.ones(len(values), bool))


@pytest.mark.parametrize("rows", [150, 1000])
@pytest.mark.parametrize("shape", DRAWS)
def test_right_values_pass_and_a_code_for_unknown_does_not(shape, rows):
    rng = np.random.default_rng(0)
    norm = norm_of(DRAWS[shape](rng, rows))
    assert norm.outside(DRAWS[shape](rng, 20_000)).mean() < 0.002
    assert norm.outside(np.array([-999.0, 99_999, np.nan])).tolist() == [True, True, False]


def test_other_units_are_outside_for_a_skewed_value():
    rng = np.random.default_rng(0)
    glucose = rng.lognormal(np.log(120), 0.3, 1000)
    norm = norm_of(glucose)
    assert norm.outside(glucose / 18).mean() > 0.95
    assert norm.outside(np.array([0.0, 40, 450])).tolist() == [True, False, False]


def test_the_most_extreme_patients_leave_no_trace():
    values = np.random.default_rng(0).normal(60, 10, 900)
    patients = np.argsort(np.argsort(values)) // 3
    moved = np.where(patients >= 295, values + 200, np.where(patients < 5, values - 20, values))
    assert norm_of(moved, patients) == norm_of(values, patients)


def test_too_few_patients_give_no_norm_however_many_rows_they_have():
    norm = norm_of(np.random.default_rng(0).normal(size=1000), np.arange(1000) % 10)
    assert (norm.steps, norm.low, norm.high, norm.over.patients) == ((), -np.inf, np.inf, 0)
