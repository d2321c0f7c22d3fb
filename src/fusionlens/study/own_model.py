"""The `model` of a study file: a trained model to audit in place of training one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, SerializeAsAny

from fusionlens.errors import InputError
from fusionlens.inputs import Input, cell_inputs, file_inputs
from fusionlens.inputs.expectation import Expectation, OneOrMore
from fusionlens.section import Location, Section

PredictionScale = Literal["probabilities", "percent", "logits"]


class ModelSettings(Section):
    """What every kind of own model has. docs/model-files.md explains each key."""

    preprocessing: dict[str, Expectation] = Field(default_factory=dict)  # by input
    forward: dict[str, OneOrMore[str]] = Field(default_factory=dict)  # by the model's own name, what is joined in it
    select: str | None = None  # which of several outputs is the prediction
    target: NonNegativeInt | None = None  # which of several independent findings is the label's
    targets: dict[str, NonNegativeInt] = Field(default_factory=dict)  # the same for each of `data.labels`
    output: Literal["logits", "probabilities"] | None = None
    threshold: Annotated[float, Field(ge=0, le=1)] | Literal["balanced"] = "balanced"

    def expectation(self, name: str) -> Expectation:
        """How the model expects the input `name`."""
        return self.preprocessing.get(name, Expectation())

    def among_outcomes(self, name: str, outcomes: Sequence[str]) -> Self:
        """These settings for the outcome `name` alone. Without `targets`, outputs follow `outcomes` in order."""
        return self.model_copy(update={"target": self.targets.get(name, outcomes.index(name))})

    def outcomes_fault(self, outcomes: Sequence[str]) -> str | None:
        """What does not fit the names in a study's `data.labels`, or its having none, if anything."""
        if not outcomes:
            return "`model.targets` is for `data.labels`. With one label, set `model.target`" if self.targets else None
        if self.target is not None or (self.targets and set(self.targets) != set(outcomes)):
            return f"with `data.labels`, `model.targets` gives each outcome's output, as in {{{outcomes[0]}: 0, ...}}"
        return None

    def require_split(self, data: Section) -> None:
        """A split made by FusionLens would put the model's own training patients among those that judge it."""
        named = data.model_extra or {}
        if not (named.get("split") or named.get("official_split")):
            raise InputError(
                "A study with its own `model` must say which patients that model was trained on, or the audit would "
                "judge it on them. Set `data.split` to a column that holds train, validation or test. If it was "
                "trained on none of yours, mark a random fifth of them train: they give the baseline."
            )

    def fault(self, inputs: Mapping[str, Input]) -> str | None:
        """What does not fit the study's inputs, if anything."""
        if unknown := [name for name in self.preprocessing if name not in inputs]:
            return f"`model` names {unknown[0]!r}, which is not an input"
        for name, spec in inputs.items():
            if fault := self._input_fault(name, spec):
                return f"`model.preprocessing.{name}` {fault}"
        return None

    def _input_fault(self, name: str, spec: Input) -> str | None:
        return spec.own_model_fault(name, self.expectation(name))


class PyTorchModel(ModelSettings):
    """A module, from its code and its weights."""

    factory: str = Field(pattern=r"^.+:[\w.]+$")  # "package.module:Name" or "path/to/file.py:Name"
    arguments: dict[str, Any] = Field(default_factory=dict)
    weights: Path  # safetensors, a state dict or a Lightning checkpoint

    @property
    def code_file(self) -> Path | None:
        """The factory's file, if it is named by one and not by a module."""
        module = self.factory.rpartition(":")[0]
        return Path(module) if module.endswith(".py") else None

    def fault(self, inputs: Mapping[str, Input]) -> str | None:
        fed = [name for names in self.forward.values() for name in names]
        if unknown := [name for name in fed if name not in inputs]:
            return f"`model` names {unknown[0]!r}, which is not an input"
        if fed and sorted(fed) != sorted(inputs):
            return "`model.forward` must name each input once"
        return super().fault(inputs)


class ModelFile(ModelSettings):
    """A whole model in one file: scikit-learn, XGBoost, LightGBM or ONNX."""

    file: Location
    columns: OneOrMore[str] = ()  # in the model's order, if it takes one table and has no names for its columns
    classes: OneOrMore[str] = ()  # in the order of the model's outputs, if the file does not say
    trusted: OneOrMore[str] = ()  # types and functions that a skops file may use, besides scikit-learn's own

    def _input_fault(self, name: str, spec: Input) -> str | None:
        expected = self.expectation(name)
        if any(kind.has_passages for kind in file_inputs({name: spec}).values()):
            return "is a text, which a model file cannot take. Audit the model from its risks, with `model.predictions`"
        if expected.cut is not None or expected.flat is not None:
            return "cannot have `cut` or `flat`: the model's file settles them"
        if not any(kind.categorical for kind in cell_inputs({name: spec}).values()):
            return spec.model_file_fault(name, expected)
        if (expected.mean, expected.std) != (Expectation().mean, Expectation().std):
            return "is a category, which has no `mean` or `std`"
        if expected.encoding == "code" and not expected.levels:
            return "must list `levels`, in the order of their codes"
        return None


class Predictions(ModelSettings):
    """Columns of the study's table that hold a model's predictions: the positive class's, or one for each class."""

    predictions: Annotated[OneOrMore[str], Field(min_length=1)]
    output: PredictionScale | None = None  # type: ignore[assignment]

    @property
    def scale(self) -> PredictionScale:
        return self.output or "probabilities"

    @property
    def fields(self) -> dict[str, str]:
        """Each of the columns, by its name in a cohort's table."""
        return {f"{column} (prediction)": column for column in self.predictions}

    def among_outcomes(self, name: str, outcomes: Sequence[str]) -> Self:
        return self.model_copy(update={"predictions": (self.predictions[outcomes.index(name)],)})

    def outcomes_fault(self, outcomes: Sequence[str]) -> str | None:
        if outcomes and len(self.predictions) != len(outcomes):
            return f"`model.predictions` must name a column for each outcome, in their order: {', '.join(outcomes)}"
        return None

    def require_split(self, data: Section) -> None:
        """Without a split, the model was trained on none of the study's patients."""

    def fault(self, inputs: Mapping[str, Input]) -> str | None:
        for key in ("preprocessing", "forward", "select", "target", "targets"):
            if getattr(self, key) not in (None, {}):
                return f"`model.{key}` is for a model that is run, and not for `model.predictions`"
        return "`model.predictions` names a column twice" if len(self.fields) < len(self.predictions) else None


# The kinds of own model, each under the key that only it has. `models/adoption.py` lists what takes each one up.
KINDS: dict[str, type[ModelSettings]] = {"factory": PyTorchModel, "file": ModelFile, "predictions": Predictions}


def _as_kind(settings: Any) -> ModelSettings:
    if isinstance(settings, ModelSettings):
        return settings
    keys = [key for key in KINDS if isinstance(settings, Mapping) and key in settings]
    if len(keys) != 1:
        raise ValueError(
            "needs either `file`, for a scikit-learn, XGBoost, LightGBM or ONNX model, or `factory` and `weights`, "
            "for a PyTorch model, or `predictions`, for a column of a model's risks"
        )
    return KINDS[keys[0]].model_validate(settings)


OwnModel = Annotated[ModelSettings, SerializeAsAny(), BeforeValidator(_as_kind)]
