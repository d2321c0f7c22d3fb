import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_curve

import fusionlens as fl


def lesions(lacking_by_class, threshold="balanced"):
    """A head that reads the gaps in `size`, and rows that lack it this often in each class."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=3000)
    z = rng.normal(size=(3000, 3)) + y[:, None] / 2
    z[rng.random(3000) < np.take(lacking_by_class, y), 0] = np.nan
    gap_logit = np.log(lacking_by_class[1] / lacking_by_class[0])

    def model(rows):
        rows = np.asarray(rows)
        return np.nansum(rows - 0.25, 1) / 2 + gap_logit * np.isnan(rows[:, 0])

    head = fl.FusionHead(model, {"size": 1, "age": 1, "itch": 1}, z, threshold=threshold)
    return head, z, y, model(z)


def test_gaps_that_tell_of_the_label_cost_no_accuracy():
    head, z, y, logits = lesions([0.8, 0.1])
    false_alarms, hits, _ = roc_curve(y, logits)
    reliability = fl.Reliability(head, resamples=5).fit(z, y)
    predicted = reliability.predict(z)
    assert balanced_accuracy_score(y, predicted["prediction"]) == pytest.approx((1 + max(hits - false_alarms)) / 2)

    restored = fl.Reliability.restore(head, reliability.to_curves()).predict(z)
    assert (restored["prediction"] == predicted["prediction"]).all()
    assert reliability.predict(z, missing=["age"])["threshold"][0] != predicted["threshold"][0]


def test_gaps_at_random_keep_a_threshold_for_each_pattern():
    head, z, y, _ = lesions([0.4, 0.4])
    assert fl.Reliability(head, resamples=5).fit(z, y).predict(z)["threshold"].nunique() == 2
