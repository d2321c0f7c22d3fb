import numpy as np
import pytest

from fusionlens.attribution.permutation import metric_falls
from fusionlens.attribution.row_terms import RowTerms
from fusionlens.head import FusionHead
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


def test_a_fall_varies_between_resamples_as_it_does_between_cohorts():
    """A skewed input does its harm through the few patients who donate a large value."""
    rng = np.random.default_rng(0)
    head = FusionHead(lambda z: z[:, 0] + z[:, 1], {"a": 1, "b": 1}, rng.normal(size=(50, 2)))
    falls = []
    for seed in range(300):
        z = np.column_stack([rng.normal(size=150), rng.lognormal(size=150)])
        rows = head.rows(z, z.sum(1) + rng.logistic(size=150) > 1)
        weights = patient_weights(rows.patients, 60, seed=seed)
        falls.append(metric_falls(head, rows, weights, by="input", metric="auroc", repeats=8, seed=seed))
    falls = np.array(falls)
    stated = np.sqrt(falls[:, 1:].var(1).mean(0))
    ratios = stated / falls[:, 0].std(0)
    assert ((ratios > 0.95) & (ratios < 1.2)).all(), ratios
