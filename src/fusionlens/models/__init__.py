"""Encoders, the fusion network and its training."""

from fusionlens.models.encoded import EncodedCohort
from fusionlens.models.fitted import FittedModel
from fusionlens.models.frozen import FrozenFeatures, encode_frozen
from fusionlens.models.importing import model_files
from fusionlens.models.own import AdoptedModel, adopt
from fusionlens.models.training import train

Model = FittedModel | AdoptedModel

__all__ = [
    "AdoptedModel",
    "EncodedCohort",
    "FittedModel",
    "FrozenFeatures",
    "Model",
    "adopt",
    "encode_frozen",
    "model_files",
    "train",
]
