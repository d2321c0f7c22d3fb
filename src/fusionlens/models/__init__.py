"""Encoders, the fusion network and its training."""

from fusionlens.models.features import Features
from fusionlens.models.fitted import FittedModel
from fusionlens.models.frozen import FrozenFeatures, encode_frozen
from fusionlens.models.training import train

Model = FittedModel

__all__ = ["Features", "FittedModel", "FrozenFeatures", "Model", "encode_frozen", "train"]
