"""Simulated patients whose true risk is known, and a linear head for them. Tests use them too."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit

from fusionlens.head import FusionHead, Sample

INPUTS = {"xray": 4, "lab": 1, "age": 1, "sex": 2}
WEIGHTS = np.array([0.9, 0.9, 0.9, 0.9, 1.0, 0.4, 0.0, 0.0])


@dataclass(frozen=True)
class Patients:
    """The log-odds are linear in the features. The lab value partly repeats the X-ray, and sex plays no part."""

    bias: float = 0.0  # -3.7 gives a prevalence of about 10%
    rows_each: int = 1  # a patient's rows are near copies, and so are their labels

    def features(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        patient = np.arange(rows) // self.rows_each
        z = 0.95 * rng.normal(size=(rows, 6))[patient] + np.sqrt(1 - 0.95**2) * rng.normal(size=(rows, 6))
        z[:, 4] = 0.6 * z[:, 0] + 0.8 * z[:, 4]
        return np.c_[z, np.eye(2)[(rng.random(rows) < 0.4)[patient].astype(int)]].astype(np.float32)

    def risk(self, z: np.ndarray) -> np.ndarray:
        return expit(z @ WEIGHTS + self.bias)

    def draw(self, rows: int, seed: int) -> Sample:
        rng, patient = np.random.default_rng(seed), np.arange(rows) // self.rows_each
        z = self.features(rows, rng)
        return Sample(z, (rng.random(rows)[patient] < self.risk(z)).astype(int), patient)

    def head(self, confidence: float = 1, threshold: float | str = 0.5) -> FusionHead:
        """The true model, with its log-odds multiplied by `confidence`."""
        layer = torch.nn.utils.skip_init(torch.nn.Linear, len(WEIGHTS), 1)
        layer.load_state_dict(
            {"weight": torch.tensor(confidence * WEIGHTS[None]), "bias": torch.tensor([confidence * self.bias])}
        )
        train = self.features(2000, np.random.default_rng(10**6))
        return FusionHead(layer, INPUTS, train, categorical=["sex"], threshold=threshold)
