"""The settings that the questions read, whether they came from `fl.audit` or from a study."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from fusionlens.attribution.shares import check_method
from fusionlens.performance.decision_curve import as_span
from fusionlens.reliability.scores import check_score
from fusionlens.stats.metrics import check_metric
from fusionlens.stats.operating_point import DEFAULT_ZONES, ZoneTargets, as_share

if TYPE_CHECKING:
    from fusionlens.study import Study


@dataclass(frozen=True, kw_only=True)
class QuestionSettings:
    """The keywords of `fl.audit` that change its answers, which are described there.

    Raises:
        InputError: if a method, metric or score is unknown, or the prevalence or range is not of shares.
    """

    method: str | None = None
    score: str | None = None
    compare: tuple[str, ...] | None = None
    papers: bool = False
    metric: str = "auroc"
    costs: Mapping[str, float] = field(default_factory=dict)
    patterns: tuple[tuple[str, ...], ...] = ()
    input_groups: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    prevalence: float | None = None
    zones: ZoneTargets = DEFAULT_ZONES
    benefit_range: tuple[float, float] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_metric(self.metric)
        for score in (self.score, *(self.compare or ())):
            check_score(score)
        check_method(self.method)
        if self.prevalence is not None:
            object.__setattr__(self, "prevalence", as_share(self.prevalence, "`prevalence`"))
        if self.benefit_range is not None:
            object.__setattr__(self, "benefit_range", as_span(self.benefit_range))

    @classmethod
    def of(cls, study: Study, inputs: Collection[str] | None = None) -> Self:
        """A study's settings, for a model that has these `inputs`; by default all that the study names."""
        audit = study.audit if inputs is None else study.audit.among(inputs)
        return cls(
            method=audit.importance,
            score=audit.reliability,
            compare=audit.compare,
            papers=audit.papers,
            metric=audit.metric,
            costs=audit.costs,
            patterns=audit.patterns,
            input_groups=audit.input_groups,
            prevalence=audit.prevalence,
            benefit_range=audit.benefit_range,
            zones=ZoneTargets(**audit.zones.model_dump()),
            seed=study.seed,
        )
