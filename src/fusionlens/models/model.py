"""What the audit, scoring and retraining ask of any model."""

from abc import ABC, abstractmethod
from typing import Any

import pandas as pd
import torch

from fusionlens.cohort import Cohort
from fusionlens.head import FusionHead, Layout
from fusionlens.inputs import Input
from fusionlens.models.default.choices import Choices
from fusionlens.models.devices import device_for
from fusionlens.models.encoded import EncodedCohort
from fusionlens.models.frozen import FrozenFeatures
from fusionlens.models.ordinary import ordinary_rows
from fusionlens.models.shareable import shareable_moments


class Model(ABC):
    """Weights and preprocessing, with no patient rows.

    A subclass is a frozen dataclass, so that `storage.records` can store it. Subclasses are told apart by their fields.
    """

    inputs: dict[str, Input]
    classes: tuple[str, ...]
    history: pd.DataFrame  # a row an epoch of training; empty for a model that was trained elsewhere
    accelerator: str
    choices: Choices | None = None  # of the default model; None for any other

    @property
    @abstractmethod
    def layout(self) -> Layout:
        """Which fusion columns belong to which input."""

    @abstractmethod
    def encode(self, cohort: Cohort, frozen: FrozenFeatures | None = None) -> EncodedCohort:
        """The cohort at the fusion layer. A value that the model does not know counts as absent, and is reported.

        Args:
            cohort: may lack some of the model's inputs, which are then absent in every row.
            frozen: the frozen encoders' features for this cohort, if they are at hand.
        """

    @abstractmethod
    def head(self, train: Any) -> FusionHead:
        """The model behind its fusion layer. `train` is the training rows' features, or their `Moments`."""

    @property
    def device(self) -> torch.device:
        """A model trained on a GPU also runs where there is none."""
        return device_for("cpu" if self.accelerator == "cpu" else "auto")

    def audited_head(self, encoded: EncodedCohort) -> FusionHead:
        """The head on the training rows of `encoded`, with moments that may be stored in the shared model."""
        train = encoded.sample("train")
        head = self.head(train.z)
        ordinary = ordinary_rows(encoded.table[encoded.table["split"] == "train"], self.inputs)
        return head.with_moments(shareable_moments(head.moments, head.rows_of(train), ordinary, head.layout))
