"""The cohort flow table, as far as it may be shared."""

from collections.abc import Sequence
from dataclasses import dataclass

from fusionlens import privacy
from fusionlens.cohort.types import FlowStep


@dataclass(frozen=True)
class FlowLine:
    """A `FlowStep` whose counts are None where they are withheld."""

    rule: str
    removed: int | None
    left: int | None
    least_left: int  # what the counts that are shown add up to

    @property
    def removed_text(self) -> str:
        return f"those of {privacy.FEW} patients" if self.removed is None else f"{self.removed:,}"

    @property
    def left_text(self) -> str:
        return f"over {self.least_left:,}" if self.left is None else f"{self.left:,}"


def flow_lines(steps: Sequence[FlowStep]) -> list[FlowLine]:
    """Withholds what a rule removed from a small group, and the rows left before it, which would give that away."""
    lines: list[FlowLine] = []
    withheld = 0  # the rows that later rules removed from small groups
    for step in reversed(steps):
        is_small = privacy.is_small(step.removed if step.patients is None else step.patients)
        removed = None if is_small else step.removed
        lines.append(FlowLine(step.rule, removed, None if withheld else step.left, step.left - withheld))
        if is_small:
            withheld += step.removed
    return lines[::-1]
