"""A study's `network` and `training`. Writing any of their keys but `accelerator` asks for the plain network."""

from typing import Any, ClassVar, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    model_serializer,
)

from fusionlens.inputs import ImageInput, Input
from fusionlens.section import Section


class _PlainNetworkSection(Section):
    """Whether a key was written matters, even at its default value. So a dump holds only the keys that were."""

    keys_for_any_model: ClassVar[frozenset[str]] = frozenset()

    @property
    def asks_for_plain_network(self) -> bool:
        """Whether the study wrote a key that describes the plain network or its training."""
        return bool(self.model_fields_set - self.keys_for_any_model)

    @model_serializer(mode="wrap")
    def _written_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        kept = self.model_fields_set | self.keys_for_any_model
        return {key: value for key, value in dump(self).items() if key in kept}


class NetworkSettings(_PlainNetworkSection):
    hidden: tuple[PositiveInt, ...] = (64, 32)
    activation: Literal["relu", "sigmoid"] = "relu"
    dropout: float = Field(0, ge=0, lt=1)


class TrainingSettings(_PlainNetworkSection):
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0
    batch_size: int = Field(128, ge=2)
    max_epochs: PositiveInt = 100
    patience: PositiveInt = 10
    monitor: Literal["loss", "auroc"] = "loss"
    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    devices: PositiveInt = 1
    nodes: PositiveInt = 1

    keys_for_any_model: ClassVar[frozenset[str]] = frozenset({"accelerator"})


def with_default_encoders(
    inputs: dict[str, Input], network: NetworkSettings, training: TrainingSettings
) -> dict[str, Input]:
    """The inputs, with a pretrained encoder for each image that names none. A plain network keeps `small_cnn`."""
    if network.asks_for_plain_network or training.asks_for_plain_network:
        return inputs
    return {
        name: spec.with_default_encoder() if isinstance(spec, ImageInput) else spec for name, spec in inputs.items()
    }
