"""Sample sizes against `pmvalsampsize` 0.2.1, and against the intervals that they promise."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm

from fusionlens.performance.calibration import calibration_measures
from fusionlens.stats import sample_size
from fusionlens.stats.population import Population


def test_the_sizes_are_those_of_the_authors_software():
    assert sample_size.patients_for_observed_over_expected(0.018, width=1) == 905
    assert sample_size.patients_for_observed_over_expected(0.2) == 1538
    assert sample_size.patients_for_auroc(0.018, 0.8) == 4252
    assert sample_size.patients_for_auroc(0.2, 0.75) == 568
    assert sample_size.patients_for_slope(norm.rvs(-1.6, 1, 200_000, random_state=1)) == 3640
    # It rounds this one's standard error to three decimals.
    assert sample_size.patients_for_net_benefit(0.2, 0.817, 0.513, 0.15) == pytest.approx(632, abs=1)


def test_so_many_patients_give_the_slope_the_promised_interval():
    rng = np.random.default_rng(0)
    count = sample_size.patients_for_slope(rng.normal(-1.6, 1, 50_000), width=0.1)
    log_odds = rng.normal(-1.6, 1, count)
    slope = calibration_measures(log_odds, Population(rng.random(count) < expit(log_odds), np.arange(count)))["slope"]
    assert slope.high - slope.low == pytest.approx(0.1, rel=0.05)


@pytest.mark.parametrize(
    ("needed", "start"), [(90, "about 10 more"), (223, "about 130 more"), (1e9, "over a million"), (np.inf, "these")]
)
def test_the_sentence_rounds_up_and_never_asks_for_nobody(needed, start):
    assert sample_size.more_patients(needed, 100).startswith(start)
