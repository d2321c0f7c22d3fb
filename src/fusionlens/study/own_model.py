"""The `model` of a study file: a trained model to audit in place of training one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, PositiveFloat

from fusionlens.errors import InputError
from fusionlens.section import Section
from fusionlens.study.inputs import CategoryInput, ImageInput, Input

T = TypeVar("T")
OneOrMore = Annotated[
    tuple[T, ...], BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])
]


class Prepared(Section):
    """How the model expects one input."""

    mean: OneOrMore[float] = (0.0,)  # subtracted from each column, or from each channel of pixels from 0 to 1
    std: OneOrMore[PositiveFloat] = (1.0,)
    levels: tuple[str, ...] = ()  # a category's values, in the model's order
    encoding: Literal["one_hot", "code"] = "one_hot"
    flat: bool | None = None  # shape (rows,) and not (rows, 1); by default only for a code
    absent: float | str | None = None  # what stood for an empty cell in training
    cut: str | None = None  # the submodule that ends this input's branch, if not where it meets another input


class OwnModel(Section):
    factory: str = Field(pattern=r"^.+:[\w.]+$")  # "package.module:Name" or "path/to/file.py:Name"
    arguments: dict[str, Any] = Field(default_factory=dict)
    weights: Path  # safetensors, a state dict or a Lightning checkpoint
    preprocessing: dict[str, Prepared] = Field(default_factory=dict)  # by input
    forward: dict[str, OneOrMore[str]] = Field(default_factory=dict)  # by parameter, the inputs that are joined in it
    output: Literal["logits", "probabilities"] = "logits"
    threshold: Annotated[float, Field(ge=0, le=1)] | Literal["balanced"] = "balanced"

    @property
    def code_file(self) -> Path | None:
        module = self.factory.rpartition(":")[0]
        return Path(module) if module.endswith(".py") else None

    def prepared(self, name: str) -> Prepared:
        return self.preprocessing.get(name, Prepared())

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
            prepared, where = self.prepared(name), f"`model.preprocessing.{name}`"
            if isinstance(spec, CategoryInput) != bool(prepared.levels):
                return f"{where} must list `levels` if the input is a category, and only then"
            count = spec.channels if isinstance(spec, ImageInput) else len(spec.fields(name))
            if {len(prepared.mean), len(prepared.std)} - {1, count}:
                return f"{where} needs one `mean` and `std`, or one for each of its {count} columns or channels"
            if prepared.absent is not None and spec.kind != "category" and isinstance(prepared.absent, str):
                return f"{where}: `absent` must be a number"
        return None
