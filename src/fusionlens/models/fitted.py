"""A trained fusion network, as plain data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from fusionlens.cohort import Cohort
from fusionlens.head import FusionHead, Layout
from fusionlens.models.devices import device_for, exact_convolutions, seeded
from fusionlens.models.encoded import EncodedCohort
from fusionlens.models.feed import Feed
from fusionlens.models.frozen import FrozenFeatures, encode_frozen, images_at_once
from fusionlens.models.network import FusionNetwork
from fusionlens.models.preprocessing import Preprocessing
from fusionlens.progress import progress
from fusionlens.storage.records import Weights
from fusionlens.study import ImageInput, Input
from fusionlens.study.schema import NetworkSettings


@dataclass(frozen=True)
class FittedModel:
    """Weights and preprocessing, with no patient rows."""

    inputs: dict[str, Input]
    classes: tuple[str, ...]
    settings: NetworkSettings
    preprocessing: Preprocessing
    frozen_features: dict[str, int]  # by frozen input, the width of its backbone's output
    frozen_weights: dict[str, Weights]
    weights: Weights
    history: pd.DataFrame  # a row an epoch: epoch, train_loss, validation_loss, validation_auroc, kept
    accelerator: str = "auto"

    @cached_property
    def absent(self) -> dict[str, np.ndarray]:
        """The columns that the head receives for each input when it is absent."""
        tabular = self.preprocessing.absent(self.inputs)
        return {
            name: np.zeros(spec.width) if isinstance(spec, ImageInput) else tabular[name]
            for name, spec in self.inputs.items()
        }

    @property
    def layout(self) -> Layout:
        return Layout(tuple(self.inputs), tuple(map(len, self.absent.values())), tuple(self.preprocessing.levels))

    @property
    def device(self) -> torch.device:
        """A model trained on a GPU also runs where there is none."""
        return device_for("cpu" if self.accelerator == "cpu" else "auto")

    def build(self, *, pretrained: bool = False) -> FusionNetwork:
        """A new network of this shape."""
        return FusionNetwork(
            self.inputs, self.layout, self.frozen_features, self.settings, len(self.classes), pretrained=pretrained
        )

    @cached_property
    def network(self) -> FusionNetwork:
        with seeded(0):
            network = self.build()
        network.load_state_dict(self.weights)
        return network.to(self.device).eval()

    @property
    def rows_at_once(self) -> int:
        sizes = [spec.size for spec in self.inputs.values() if isinstance(spec, ImageInput) and not spec.frozen]
        return images_at_once(max(sizes), self.device) if sizes else 8192

    def encode(self, cohort: Cohort, frozen: FrozenFeatures | None = None) -> EncodedCohort:
        """The cohort's fusion features. A category that no training row had counts as absent, and is reported."""
        cohort = cohort.with_inputs(self.inputs)
        frozen = frozen or encode_frozen(
            cohort.pixels, self.inputs, weights=self.frozen_weights, accelerator=self.device.type
        )
        tabular = self.preprocessing.transform(cohort.table, self.inputs)
        batches = Feed.of(cohort, tabular, frozen).batches(np.arange(len(cohort)), self.rows_at_once)
        network, total = self.network, -(-len(cohort) // self.rows_at_once)
        with torch.inference_mode(), exact_convolutions():
            z = [network.fuse(batch.to(self.device)).cpu() for batch in progress(batches, "Encoding rows", total)]
        return EncodedCohort.of(torch.cat(z).numpy(), cohort, tabular.unseen)

    def head(self, train: Any, threshold: float | Literal["balanced"] = "balanced") -> FusionHead:
        """The network behind the fusion layer. `train` is the training rows' features, or their `Moments`."""
        return FusionHead(
            self.network.head,
            {name: len(columns) for name, columns in self.absent.items()},
            train,
            categorical=self.layout.categorical,
            threshold=threshold,
            absent=np.concatenate(list(self.absent.values())),
        )

    def trained(self, network: FusionNetwork, history: pd.DataFrame) -> "FittedModel":
        weights = Weights({key: tensor.cpu() for key, tensor in network.state_dict().items()})
        return replace(self, weights=weights, history=history)
