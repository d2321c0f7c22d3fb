"""Sort an exam's slices into stacks, and a stack that repeats its positions into phases."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from fusionlens.inputs.scans.refusals import UnusableExamError
from fusionlens.inputs.scans.slices import Slice

SAME_PLACE = 0.1  # mm
_DAY = 86_400


@dataclass(frozen=True, eq=False)
class Stack:
    """The slices of one series that share their orientation, size and contrast."""

    slices: list[Slice]

    @property
    def first(self) -> Slice:
        return self.slices[0]

    @property
    def name(self) -> str:
        return self.first.text("SeriesDescription")

    @property
    def image_type(self) -> set[str]:
        """The words of its ImageType, such as DERIVED or LOCALIZER."""
        values = self.first.text("ImageType").upper().split("\\")
        return {*values[:1], *values[2:]}

    @cached_property
    def normal(self) -> np.ndarray:
        orientation = self.first.numbers("ImageOrientationPatient")
        return np.cross(orientation[:3], orientation[3:])

    @cached_property
    def depths(self) -> np.ndarray:
        return np.array([one.numbers("ImagePositionPatient") for one in self.slices]) @ self.normal

    @cached_property
    def by_position(self) -> list[list[Slice]]:
        """In order along the normal, whatever the files' names and numbers."""
        order = np.argsort(self.depths, kind="stable")
        starts = np.flatnonzero(np.diff(self.depths[order]) > SAME_PLACE) + 1
        return [[self.slices[at] for at in same] for same in np.split(order, starts)]

    @property
    def repeats(self) -> int:
        """How often its most imaged position was imaged."""
        return max(map(len, self.by_position))

    def phases(self) -> list[list[Slice]]:
        """Each phase's slices by position, the earliest phase first."""
        if any(len(same) != self.repeats for same in self.by_position):
            raise UnusableExamError("some slices of the dynamic series are missing")
        if self.repeats == 1:
            return [[same[0] for same in self.by_position]]
        orders = [order for clock in _CLOCKS if (order := self._ordered(clock)) is not None]
        if any(order != orders[0] for order in orders):
            raise UnusableExamError("the phases are ambiguous: their time tags contradict each other")
        order = orders[0] if orders else self._ordered(_tag("AcquisitionNumber"))
        if order is None:
            order = self._ordered_by_instance()
        if order is None:
            raise UnusableExamError("the phases are ambiguous: no tag tells their order")
        return [list(phase) for phase in zip(*order, strict=True)]

    def _ordered(self, clock: Callable[[Sequence[Slice]], list[float | None]]) -> list[list[Slice]] | None:
        """The slices of each position in the clock's order, if it tells all of them apart."""
        ordered = []
        for same in self.by_position:
            if (order := strict_order(clock(same))) is None:
                return None
            ordered.append([same[at] for at in order])
        return ordered

    def _ordered_by_instance(self) -> list[list[Slice]] | None:
        """Some scanners number at random, so the numbers count only if they run phase by phase, or slice by slice."""
        if (ordered := self._ordered(_tag("InstanceNumber"))) is None:
            return None
        numbers = np.array([_tag("InstanceNumber")(same) for same in ordered], float)
        by_phase = (numbers.max(0)[:-1] < numbers.min(0)[1:]).all()
        return ordered if by_phase or (np.diff(numbers) == 1).all() else None


def stacks_of(slices: Sequence[Slice]) -> list[Stack]:
    """The stacks of those slices that say where they lie."""
    groups = defaultdict(list)
    for one in slices:
        if one.placed:
            orientation = tuple(round(cosine, 2) for cosine in one.numbers("ImageOrientationPatient"))
            kind = map(one.text, ("SeriesInstanceUID", "SeriesDescription", "Rows", "Columns", "ImageType"))
            groups[*kind, orientation, round(one.number("EchoTime") or 0, 1)].append(one)
    if slices and not groups:
        raise UnusableExamError("the slices do not say where in the patient they lie")
    return list(map(Stack, groups.values()))


def strict_order(values: Sequence[float | None]) -> list[int] | None:
    """The positions of `values` from least to greatest; None if any is absent or two are equal."""
    known = sorted((value, at) for at, value in enumerate(values) if value is not None)
    if len(known) < len(values) or any(a[0] == b[0] for a, b in pairwise(known)):
        return None
    return [at for _, at in known]


def since_first(times: Sequence[float | None]) -> list[float | None]:
    """Times of day as seconds from the first of them, also across midnight."""
    start = times[0] or 0
    return [None if time is None else (time - start + _DAY / 2) % _DAY - _DAY / 2 for time in times]


def _tag(keyword: str) -> Callable[[Sequence[Slice]], list[float | None]]:
    return lambda slices: [one.number(keyword) for one in slices]


_CLOCKS = (
    _tag("TemporalPositionIdentifier"),
    _tag("TriggerTime"),
    lambda slices: since_first([one.acquired for one in slices]),
)
