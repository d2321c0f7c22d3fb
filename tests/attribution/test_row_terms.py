import numpy as np
import pytest

from fusionlens.attribution.row_terms import RowTerms
from fusionlens.stats.resampling import patient_weights
from tests.heads import normal
from tests.weighted_metrics import METRICS


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("decimals", [0, 6], ids=["ties", "no ties"])
def test_the_estimate_is_the_metric_and_the_resamples_follow_its_bootstrap(metric, classes, decimals):
    y = np.random.default_rng(0).choice(classes, 900, p=[0.7, 0.3] if classes == 2 else [0.5, 0.3, 0.2])
    signal = y[:, None] if classes == 2 else np.eye(3)[y]
    repeats = [(signal + normal(*signal.shape, seed)).round(decimals) for seed in (1, 2)]
    weights, terms = patient_weights(np.arange(900) // 3), RowTerms(metric, y, classes, np.log(0.6 / 0.4), 1)
    for logits in repeats:
        terms.add(logits[None])
    wanted = np.mean([METRICS[metric](logits, y, weights, 0.6) for logits in repeats], axis=0)
    result = terms.resampled(weights)[:, 0]
    assert result[0] == pytest.approx(wanted[0], abs=1e-6)
    assert (result - wanted).std() < 0.15 * wanted.std()
