"""The `model` of a study file: a trained model to audit in place of training one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from fusionlens.errors import InputError
from fusionlens.inputs import Input
from fusionlens.inputs.expectation import Expectation, OneOrMore
from fusionlens.section import Section


class OwnModel(Section):
    factory: str = Field(pattern=r"^.+:[\w.]+$")  # "package.module:Name" or "path/to/file.py:Name"
    arguments: dict[str, Any] = Field(default_factory=dict)
    weights: Path  # safetensors, a state dict or a Lightning checkpoint
    preprocessing: dict[str, Expectation] = Field(default_factory=dict)  # by input
    forward: dict[str, OneOrMore[str]] = Field(default_factory=dict)  # by parameter, the inputs that are joined in it
    output: Literal["logits", "probabilities"] = "logits"
    threshold: Annotated[float, Field(ge=0, le=1)] | Literal["balanced"] = "balanced"

    @property
    def code_file(self) -> Path | None:
        """The factory's file, if it is named by one and not by a module."""
        module = self.factory.rpartition(":")[0]
        return Path(module) if module.endswith(".py") else None

    def expectation(self, name: str) -> Expectation:
        """How the model expects the input `name`."""
        return self.preprocessing.get(name, Expectation())

    def require_split(self, data: Section) -> None:
        """A split made by FusionLens would put the model's own training patients among those that judge it."""
        named = data.model_extra or {}
        if not (named.get("split") or named.get("official_split")):
            raise InputError(
                "A study with its own `model` must say which patients that model was trained on, or the audit would "
                "judge it on them. Set `data.split` to a column that holds train, validation or test."
            )

    def fault(self, inputs: Mapping[str, Input]) -> str | None:
        """What does not fit the study's inputs, if anything."""
        fed = [name for names in self.forward.values() for name in names]
        if unknown := [name for name in (*self.preprocessing, *fed) if name not in inputs]:
            return f"`model` names {unknown[0]!r}, which is not an input"
        if fed and sorted(fed) != sorted(inputs):
            return "`model.forward` must name each input once"
        for name, spec in inputs.items():
            if fault := spec.own_model_fault(name, self.expectation(name)):
                return f"`model.preprocessing.{name}` {fault}"
        return None
