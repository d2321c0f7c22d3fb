"""Models, trained here or adopted from a user, behind one protocol: `Model`."""

from fusionlens.models.adopted import AdoptedModel
from fusionlens.models.adoption import adopt, model_files
from fusionlens.models.encoded import EncodedCohort
from fusionlens.models.fitted import FittedModel
from fusionlens.models.frozen import FrozenFeatures, encode_frozen
from fusionlens.models.model import Model
from fusionlens.models.training import train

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
