"""Keep the evidence from the pass that encodes a cohort, so that maps need no second one through a frozen encoder."""

from dataclasses import dataclass, field, replace

from torch import nn

from fusionlens.by_outcome import ByOutcome, first_of, named
from fusionlens.cohort import Cohort
from fusionlens.heat_maps.by_column import ColumnEvidence
from fusionlens.inputs import file_inputs
from fusionlens.models import FittedModel, FrozenFeatures, Model, encode_frozen
from fusionlens.models.frozen import frozen_network


@dataclass(frozen=True)
class FirstPass:
    """Patient data: what a model's frozen encoders made of a cohort's files.

    Attributes:
        frozen: for the model's `encode`; None for a model that FusionLens did not train.
        by_column: for each image behind a pooled encoder, the evidence for each of its fusion columns.
        encoders: those of the inputs with passages, which remember what they have just encoded.
        outcomes: those that share the pass. `place` is that of the one whose model asks.
    """

    frozen: FrozenFeatures | None = None
    by_column: dict[str, ColumnEvidence] = field(default_factory=dict)
    encoders: dict[str, nn.Module] = field(default_factory=dict)
    outcomes: tuple[str, ...] = ("",)
    place: int = 0

    @classmethod
    def deferred(cls, models: Model | ByOutcome[Model]) -> "FirstPass":
        """For a cohort that is encoded already. A file is run when a map of it is first asked for."""
        by_outcome = named(models)
        fitted = [model for model in by_outcome.values() if isinstance(model, FittedModel)]
        return cls(by_column=ColumnEvidence.of_inputs(fitted) if fitted else {}, outcomes=tuple(by_outcome))

    @classmethod
    def of(cls, models: Model | ByOutcome[Model], cohort: Cohort) -> "FirstPass":
        """Run the frozen encoders over the cohort's files, once for all outcomes."""
        deferred = cls.deferred(models)
        model = first_of(models)
        if not isinstance(model, FittedModel):
            return deferred
        pixels = cohort.with_inputs(model.inputs).pixels
        with_passages = {
            name: frozen_network(spec, model.frozen_weights[name])
            for name, spec in file_inputs(model.inputs).items()
            if spec.has_passages
        }
        encoders = with_passages | {name: one.listening_encoder() for name, one in deferred.by_column.items()}
        frozen = encode_frozen(
            pixels, model.inputs, weights=model.frozen_weights, accelerator=model.device.type, networks=encoders
        )
        return replace(deferred, frozen=frozen, encoders=with_passages)

    def for_outcome(self, name: str) -> "FirstPass":
        """The same pass, for that outcome's model."""
        return replace(self, place=self.outcomes.index(name))
