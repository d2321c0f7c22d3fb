"""What the default model chose for a cohort."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Choices:
    """Stored with the model, for the report."""

    effective_weights: dict[str, float]  # by input, how many of its straight weights the penalty left to the data
    bent: tuple[str, ...]  # the inputs whose effect may bend
    interactions: bool  # whether the networks on top of the additive model were kept
