"""Cohorts whose true log-odds are known, with made-up features in place of a frozen encoder's."""

import numpy as np
import pandas as pd
from scipy.special import expit

from fusionlens.cohort import Cohort
from fusionlens.models import FrozenFeatures
from fusionlens.storage.records import Weights
from fusionlens.study import Study


def simulated(log_odds, patients, numbers=5, image_features=0, test_patients=2000):
    """A cohort, its study and its frozen features. 60% of `patients` train, and 20% validate.

    `log_odds` takes standard normal causes: the inputs x0, x1 and so on, and last one that only the image `scan` shows.
    """
    rng = np.random.default_rng(0)
    splits = np.repeat(["train", "validation", "test"], [patients * 3 // 5, patients // 5, test_patients])
    causes = rng.normal(size=(len(splits), numbers + 1))
    table = pd.DataFrame(causes[:, :-1]).add_prefix("x")
    inputs = {name: {"kind": "number"} for name in table}
    table = table.assign(id=table.index.astype(str), patient=table.index.astype(str), split=splits)
    table["true_log_odds"] = log_odds(causes)
    table["label"] = (rng.random(len(table)) < expit(table["true_log_odds"])).astype(int)
    frozen, pixels = FrozenFeatures(), {}
    if image_features:
        inputs["scan"] = {"kind": "image", "size": 8, "encoder": "small_cnn", "frozen": True}
        table["scan"] = np.arange(len(table))
        features = rng.standard_normal((len(table), image_features), np.float32)
        features[:, :20] += causes[:, -1:]
        frozen = FrozenFeatures({"scan": features}, {"scan": Weights()})
        pixels["scan"] = np.zeros((len(table), 1, 8, 8), np.uint8)
    study = Study(name="simulated", data={"kind": "table"}, inputs=inputs)
    return Cohort(table, study.inputs, ("no", "yes"), pixels), study, frozen
