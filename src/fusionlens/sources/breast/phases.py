"""Find the dynamic acquisition among a DICOM exam's series, and subtract two of its phases."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fusionlens.inputs.scans.refusals import UnusableExamError, check_size
from fusionlens.inputs.scans.slices import Slice, read_slices, seconds, slice_values
from fusionlens.inputs.scans.stacks import Stack, since_first, strict_order
from fusionlens.sources.breast import names
from fusionlens.sources.breast.stacks import find_stacks
from fusionlens.sources.breast.subtraction import Subtraction

_FEWEST_SLICES = 3
_ALIGNED = 0.5  # mm between the same slice of two phases


def dicom_subtractions(files: Sequence[Path], post: int, series: str | None) -> list[Subtraction]:
    """A subtraction for each dynamic acquisition: sagittal exams may have one for each breast."""
    slices = read_slices(files)
    if not slices:
        raise UnusableExamError("the exam has no MR images")
    stacks = [stack for stack in find_stacks(slices) if not series or re.search(series, stack.name, re.IGNORECASE)]
    families = [_without_bystanders(family) for family in _families(stacks)]
    repeated = [family for family in families if _is_repeated_volume(family)]
    named_dynamic = [family for family in repeated if any(names.is_dynamic(stack.name) for stack in family)]
    acquisitions = named_dynamic or repeated
    if not acquisitions:
        raise UnusableExamError("no dynamic series with a pre- and a post-contrast phase was found")
    if len({family[0].first.text("StudyInstanceUID") for family in acquisitions}) > 1:
        raise UnusableExamError("the folder holds more than one exam")
    return [_subtract(*_pre_and_post(family, post)) for family in acquisitions]


def _families(stacks: list[Stack]) -> list[list[Stack]]:
    """The stacks in groups that could each be the phases of one acquisition."""
    families: list[list[Stack]] = []
    for stack in stacks:
        family = next((family for family in families if any(_alike(stack, other) for other in family)), None)
        if family is None:
            families.append([stack])
        else:
            family.append(stack)
    return families


def _alike(a: Stack, b: Stack) -> bool:
    """The same part of the patient, imaged in the same way.

    Positions need only overlap: a phase that lacks slices must stay in its family, or the next would take its place.
    """
    one, other = a.first, b.first
    if any(one.text(keyword) != other.text(keyword) for keyword in ("StudyInstanceUID", "Rows", "Columns")):
        return False
    for keyword, tolerance in (("ImageOrientationPatient", 0.01), ("PixelSpacing", 0.001)):
        if not np.allclose(one.numbers(keyword), other.numbers(keyword), atol=tolerance):
            return False
    for keyword in ("RepetitionTime", "EchoTime", "FlipAngle"):
        if (x := one.number(keyword)) and (y := other.number(keyword)) and not math.isclose(x, y, rel_tol=0.05):
            return False
    overlapping = a.depths.min() <= b.depths.max() and b.depths.min() <= a.depths.max()
    return bool(overlapping) and _fat_suppressed(one) == _fat_suppressed(other)


def _fat_suppressed(one: Slice) -> bool:
    return "FS" in one.text("ScanOptions").split("\\")


def _without_bystanders(family: list[Stack]) -> list[Stack]:
    """A series such as "ax t1" is no phase, though its geometry is that of the dynamic ones."""
    count = Counter(stack.name for stack in family)
    named = [stack for stack in family if names.is_dynamic(stack.name) or stack.repeats * count[stack.name] > 1]
    phases = {names.named_phase(stack.name) for stack in named}
    if names.PRE in phases or (None in phases and len(phases) > 1):
        return named
    unnamed = [stack for stack in family if stack not in named]
    others = [stack for stack in unnamed if _fat_suppressed(stack.first) or not names.is_plain_t1(stack.name)]
    if None not in phases:  # if there is a pre-contrast phase, it is among the others
        return named + others
    if not all(_taken_after(stack, named[0]) for stack in others):
        raise UnusableExamError("the phases are ambiguous: another series may be the pre-contrast one; set `series`")
    return named


def _taken_after(stack: Stack, earlier: Stack) -> bool:
    return strict_order(since_first([earlier.first.acquired, stack.first.acquired])) == [0, 1]


def _is_repeated_volume(family: list[Stack]) -> bool:
    deep = any(len(stack.by_position) >= _FEWEST_SLICES for stack in family)
    return deep and sum(stack.repeats for stack in family) > 1


def _pre_and_post(family: list[Stack], post: int) -> tuple[list[Slice], list[Slice]]:
    phases = [(stack, phase) for stack in _in_order(family) for phase in stack.phases()]
    name_phases = [names.named_phase(stack.name) for stack, _ in phases]
    if name_phases[0] not in (names.PRE, None):
        raise UnusableExamError("the pre-contrast phase is missing, or does not match the others")
    if (
        name_phases[-1] != names.PRE or len(family) > 1
    ):  # of repeated pre-contrast phases, the last is the one to subtract
        start = max((at for at, phase in enumerate(name_phases) if phase == names.PRE), default=0)
        phases = phases[start:]
        name_phases = name_phases[start:]
    if post >= len(phases) or (phases[post][0].repeats == 1 and name_phases[post] not in (post, names.SOME_POST, None)):
        raise UnusableExamError(f"post-contrast phase {post} is missing, or does not match the others")
    numbered = [phase[0].number("TemporalPositionIdentifier") for _, phase in phases[: post + 1]]
    unbroken = numbered in (list(range(post + 1)), list(range(1, post + 2)))  # scanners count from 0 or from 1
    if len(family) == 1 and len(set(numbered)) > 1 and not unbroken:
        raise UnusableExamError("an early phase of the dynamic series is missing")
    return phases[0][1], phases[post][1]


def _in_order(family: list[Stack]) -> list[Stack]:
    """By time, by name, or both. Series numbers are no evidence: scanners also give them to later reconstructions."""
    if len(family) == 1:
        return family
    clocks = (
        [_start_time(stack, family[0].first.acquired) for stack in family],
        since_first([seconds(stack.first.text("SeriesTime")) for stack in family]),
        [stack.first.number("TemporalPositionIdentifier") for stack in family],
    )
    by_time = next(filter(None, map(strict_order, clocks)), None)
    name_phases = [names.named_phase(stack.name) for stack in family]
    # Beside "Ph1/dyn" and "Ph2/dyn", a plain "dyn" comes first; beside "pre", it comes after.
    ranks = {None: 0.5 if names.PRE in name_phases else 0, names.SOME_POST: 0.5}
    ranked = [ranks.get(phase, phase) for phase in name_phases]
    if by_time is None:
        if by_name := strict_order(ranked):
            return [family[at] for at in by_name]
        raise UnusableExamError("the phases are ambiguous: neither times nor names tell the order of the series")
    in_time = [phase for at in by_time if (phase := name_phases[at]) is not None]
    numbered = [phase for phase in in_time if phase != names.SOME_POST]
    after_contrast = [phase != names.PRE for phase in in_time]
    if numbered != sorted(numbered) or after_contrast != sorted(after_contrast):
        raise UnusableExamError("the phases are ambiguous: the names of the series contradict their times")
    return [family[at] for at in by_time]


def _start_time(stack: Stack, reference: float | None) -> float | None:
    """When the stack's earliest slice was taken, in seconds from the time of day `reference`."""
    _, *times = since_first([reference, *(one.acquired for one in stack.slices)])
    return min((time for time in times if time is not None), default=None)


def _subtract(pre: list[Slice], post: list[Slice]) -> Subtraction:
    corners = np.array([one.numbers("ImagePositionPatient") for one in pre])
    post_corners = np.array([one.numbers("ImagePositionPatient") for one in post])
    if corners.shape != post_corners.shape or not np.allclose(corners, post_corners, rtol=0, atol=_ALIGNED):
        raise UnusableExamError("the phases do not have the same slices")
    first = pre[0]
    shape = (len(pre), int(first.text("Rows")), int(first.text("Columns")))
    check_size(shape)
    values = np.empty(shape, np.float32)
    for at, after in enumerate(slice_values(post)):
        factor = first.display_scale / post[at].display_scale
        values[at] = after if factor == 1 else after * factor
    for at, before in enumerate(slice_values(pre)):
        factor = first.display_scale / pre[at].display_scale
        values[at] -= before if factor == 1 else before * factor
    orientation = np.array(first.numbers("ImageOrientationPatient"))
    spacing = first.numbers("PixelSpacing")
    side = {"L": "left", "R": "right"}.get(first.text("ImageLaterality") or first.text("Laterality"))
    return Subtraction(values, corners, orientation[3:] * spacing[0], orientation[:3] * spacing[1], side)
