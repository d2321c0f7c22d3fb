"""Simpler models' outputs for the patients that an audit judges."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Baseline:
    """Patient data.

    Attributes:
        logits: for the pooled test rows, each from a fit on its own fold's training rows: (rows, outputs).
        fewer_inputs: whether it lacks some of the model's inputs. If not, it differs in its method.
    """

    logits: np.ndarray
    fewer_inputs: bool


@dataclass(frozen=True)
class Baselines:
    """The simpler models by name, and a few sentences on how they were fitted."""

    models: dict[str, Baseline] = field(default_factory=dict)
    method: str = ""
