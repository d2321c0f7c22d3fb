"""Plain SHAP and IG for some rows, and the six aggregates of their anchors."""

import numpy as np

from fusionlens.attribution import integrated_gradients, shapley
from fusionlens.head import FusionHead
from fusionlens.influence.aggregation import AGGREGATES
from fusionlens.influence.anchors import Anchors

PLAIN = ("SHAP", "IG")
AGGREGATED = tuple(letter + plain for plain in PLAIN for letter in AGGREGATES)


def attributions(head: FusionHead, z: np.ndarray, *, seed: int = 0) -> dict[str, np.ndarray]:
    """Each row's own attributions by input: (rows, inputs)."""
    return {
        "SHAP": shapley(head, z, seed=seed).values.to_numpy(),
        "IG": integrated_gradients(head, z).values.to_numpy(),
    }


def aggregates(head: FusionHead, z_train: np.ndarray, anchors: Anchors, *, seed: int = 0) -> dict[str, np.ndarray]:
    """WSHAP, BSHAP, MSHAP, WIG, BIG and MIG of each new row. Each training row is explained only once."""
    needed, places = np.unique(anchors.rows, return_inverse=True)
    return {
        letter + plain: aggregate(values[places.reshape(anchors.rows.shape)], anchors.influence)
        for plain, values in attributions(head, z_train[needed], seed=seed).items()
        for letter, aggregate in AGGREGATES.items()
    }
