"""A study: the data, the model and the audit's settings."""

from collections.abc import Collection
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, field_validator, model_validator

from fusionlens.errors import InputError
from fusionlens.inputs import Input
from fusionlens.inputs.expectation import OneOrMore
from fusionlens.inputs.number import NumberInput
from fusionlens.inputs.wildcards import group_members, named_by
from fusionlens.section import Location, Section, Values
from fusionlens.stats.operating_point import DEFAULT_ZONES, OperatingPoint
from fusionlens.stats.pooling import MAX_FOLDS
from fusionlens.study.model_card import ModelCard
from fusionlens.study.own_model import OwnModel, Predictions
from fusionlens.study.training import NetworkSettings, TrainingSettings, with_default_encoders

DATE = "(date)"  # the column of a cohort that holds `data.date`; an input or a subgroup may be named "date"
RESERVED_COLUMNS = ("id", "patient", "label", "split", "problem", DATE)
MAX_INPUTS = 256
OUTCOME_SETTINGS = ("operating_point", "prevalence", "zones", "benefit_range")
THRESHOLD_CONFLICT = "`model.threshold` and `audit.operating_point` conflict; set only one"
# The keys of `data` that shape a training cohort. Other patients are in no split, and are all wanted.
TRAINING_ONLY = ("split", "official_split", "balance")


class DataSettings(Section):
    """The kind of source. The other keys are that source's own settings, which it checks."""

    model_config = ConfigDict(extra="allow")
    kind: str


class SplitSettings(Section):
    by: Literal["patient", "date"] = "patient"  # patients at random, or the earliest for training
    validation: float = Field(0.2, gt=0, lt=1)
    test: float = Field(0.2, gt=0, lt=1)

    @model_validator(mode="after")
    def _leave_training_rows(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test must add up to less than 1")
        return self


class ZoneSettings(Section):
    sensitivity: float = Field(DEFAULT_ZONES.sensitivity, gt=0.5, lt=1)  # the share of cases that is not ruled out
    specificity: float = Field(DEFAULT_ZONES.specificity, gt=0.5, lt=1)  # the share of others that is not ruled in


class AuditSettings(Section):
    folds: int | Literal["auto"] = "auto"  # 0 for a single split
    operating_point: Literal["balanced"] | dict[str, float] | None = None  # balanced, or `model.threshold`, if empty
    prevalence: float | None = Field(None, gt=0, lt=1)  # where the model will be used, if not as in the cohort
    zones: ZoneSettings = ZoneSettings()
    benefit_range: tuple[float, float] | None = None  # the decision curve's thresholds; around the prevalence if empty
    against: Values = ()  # columns of clinical scores or other models' predictions
    importance: str | None = None  # a method's name; the library's default if empty
    reliability: str | None = None  # a score's name; the library's default if empty
    compare: tuple[str, ...] | None = None  # the reliability scores that the report compares
    papers: bool = False  # whether the report's appendix holds the published papers' comparisons
    metric: str = "auroc"
    costs: dict[str, NonNegativeFloat] = Field(default_factory=dict)  # by input, in any one unit
    patterns: tuple[tuple[str, ...], ...] = ()  # patterns of absence to measure, past a dozen inputs
    input_groups: dict[str, OneOrMore[str]] = Field(default_factory=dict)  # inputs to shuffle together, by name
    # With `data.labels`: by outcome, its own values for those of `OUTCOME_SETTINGS` in which it differs.
    outcomes: dict[str, dict[str, Any]] = Field(default_factory=dict)

    @field_validator("folds", mode="before")
    @classmethod
    def _check_folds(cls, folds: Any) -> Any:
        if isinstance(folds, bool) or str(folds) not in ("auto", "0", *map(str, range(2, MAX_FOLDS + 1))):
            raise ValueError(f"must be auto, a number from 2 to {MAX_FOLDS}, or 0 for a single split")
        return folds

    @field_validator("operating_point", mode="before")
    @classmethod
    def _check_operating_point(cls, setting: Any) -> Any:
        if setting is not None:
            OperatingPoint.of(setting)
        return setting

    def among(self, inputs: Collection[str]) -> Self:
        """These settings for a source that has only some of the study's inputs."""
        costs = {name: cost for name, cost in self.costs.items() if name in inputs}
        patterns = tuple(tuple(name for name in pattern if name in inputs) for pattern in self.patterns)
        groups = {
            group: members
            for group, entries in self.input_groups.items()
            if (members := tuple(name for entry in entries for name in named_by(entry, inputs)))
        }
        return self.model_copy(update={"costs": costs, "patterns": patterns, "input_groups": groups})


class Study(Section):
    """A study file's settings, checked and frozen. docs/settings.md explains each.

    Raises:
        ValueError: if a key is unknown or has a wrong value.

    Example:
        >>> study = Study(name="ward", data={"kind": "table"}, inputs={"age": {"kind": "number", "unit": "years"}})
        >>> study.inputs["age"].unit, study.split.test
        ('years', 0.2)
    """

    name: str
    title: str = ""
    source: Location | None = None
    seed: NonNegativeInt = 0
    data: DataSettings
    inputs: dict[str, Input] = Field(default_factory=dict, max_length=MAX_INPUTS)  # only `model.predictions` needs none
    subgroups: tuple[str, ...] = ()  # inputs, or other columns of the source
    split: SplitSettings = SplitSettings()
    network: NetworkSettings = NetworkSettings()
    training: TrainingSettings = TrainingSettings()
    model: OwnModel | None = None
    audit: AuditSettings = AuditSettings()
    model_card: ModelCard = ModelCard()
    pipelines: dict[str, dict[str, Any]] = Field(default_factory=dict)  # by pipeline, which checks its own

    @property
    def operating_point(self) -> OperatingPoint:
        """How the threshold is chosen: by `audit.operating_point`, or else by an own model's `threshold`."""
        if self.audit.operating_point is not None:
            return OperatingPoint.of(self.audit.operating_point)
        if self.model and self.model.threshold != "balanced":
            return OperatingPoint("risk", self.model.threshold)
        return OperatingPoint()

    @property
    def predictions(self) -> Predictions | None:
        """The study's `model`, if only its predictions are known."""
        return self.model if isinstance(self.model, Predictions) else None

    @property
    def against_fields(self) -> dict[str, str]:
        """For each of `audit.against`, its column in a cohort's table. An input of one number is its own."""
        numbers = [name for name, spec in self.inputs.items() if isinstance(spec, NumberInput) and not spec.columns]
        return {name: name if name in numbers else f"{name} (against)" for name in self.audit.against}

    @property
    def outcomes(self) -> list[str]:
        """The names in `data.labels`; empty for a study with one label."""
        labels = getattr(self.data, "labels", None)
        return list(map(str, labels)) if isinstance(labels, dict) else []

    def for_outcome(self, name: str) -> Self:
        """The settings by which one of several outcomes is audited. Its `data` still reads all of them."""
        audit = AuditSettings(**self.audit.model_dump(exclude={"outcomes"}) | self.audit.outcomes.get(name, {}))
        model = self.model and self.model.among_outcomes(name, self.outcomes)
        return self.model_copy(update={"title": f"{name}: {self.title or self.name}", "audit": audit, "model": model})

    def require_runnable_model(self) -> None:
        """Raise an `InputError` if only the model's predictions are known, so that it cannot be put to use."""
        if self.predictions:
            raise InputError(
                f"Study {self.name!r} has only a model's predictions (`model.predictions`), so there is no model to "
                "score with, evaluate or retrain. To judge its predictions for other patients, audit them: "
                f"--params=study={self.name},source=<their table>. To keep a threshold, set "
                "`audit.operating_point.risk` to it."
            )

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        if not self.inputs and not self.predictions:
            raise ValueError("`inputs` needs at least one input, unless `model.predictions` names a column of risks")
        if self.data.kind == "table":
            return self
        if self.predictions:
            raise ValueError("`model.predictions` needs a table of your own, with `data.kind: table`")
        if others := [name for name, field in self.against_fields.items() if field != name]:
            raise ValueError(f"`audit.against` names {others[0]!r}; with this kind of source it must be a number input")
        return self

    @model_validator(mode="after")
    def _check_outcomes(self) -> Self:
        if self.outcomes and self.data.kind != "table":
            raise ValueError("`data.labels` needs a table of your own, with `data.kind: table`")
        for name, settings in self.audit.outcomes.items():
            if name not in self.outcomes:
                raise ValueError(f"`audit.outcomes` names {name!r}, which is not among `data.labels`")
            if not set(settings) <= set(OUTCOME_SETTINGS):
                raise ValueError(f"`audit.outcomes.{name}` may set only {', '.join(OUTCOME_SETTINGS)}")
            AuditSettings(**settings)
        return self

    @model_validator(mode="after")
    def _check_threshold(self) -> Self:
        fixed = self.model.threshold if self.model else "balanced"
        if fixed != "balanced" and self.operating_point != OperatingPoint("risk", fixed):
            raise ValueError(THRESHOLD_CONFLICT)
        return self

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if taken := [name for name in (*self.inputs, *self.subgroups) if name in RESERVED_COLUMNS]:
            raise ValueError(f"{taken[0]!r} cannot name an input or a subgroup; choose another name")
        named = [*self.audit.costs, *(name for pattern in self.audit.patterns for name in pattern)]
        if unknown := [name for name in named if name not in self.inputs]:
            raise ValueError(f"audit names {unknown[0]!r}, which is not an input")
        group_members(self.audit.input_groups, self.inputs)
        if self.model and (fault := self.model.fault(self.inputs)):
            raise ValueError(fault)
        return self

    @model_validator(mode="after")
    def _take_defaults_for_the_model(self) -> Self:
        if self.model:
            self.inputs.update({name: spec.for_own_model() for name, spec in self.inputs.items()})
        else:
            self.inputs.update(with_default_encoders(self.inputs, self.network, self.training))
        return self
