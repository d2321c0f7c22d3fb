"""Which of an exam's stacks could be dynamic."""

from collections.abc import Sequence

from fusionlens.inputs.scans.slices import Slice
from fusionlens.inputs.scans.stacks import Stack, stacks_of
from fusionlens.sources.breast import names

_LONGEST_T1_TIMES = {"RepetitionTime": 350, "EchoTime": 20}  # ms; T2, diffusion and spin-echo T1 series take longer
_NOT_ANATOMY = {
    "LOCALIZER",
    "DIFFUSION",
    "PROJECTION IMAGE",
    "MIP",
    "SUB",
    "SUBTRACT",
    "SUBTRACTION",
    "FAT",
    "F",
    "P",
    "PHASE",
}
_WATER = {"WATER", "W"}
_DIXON_ECHOES = {"IN_PHASE", "OPP_PHASE", "OUT_OF_PHASE", "IP", "OP"}


def find_stacks(slices: Sequence[Slice]) -> list[Stack]:
    """The stacks that could be part of a T1-weighted dynamic acquisition."""
    stacks = [stack for stack in stacks_of(slices) if _could_be_dynamic(stack)]
    if any(stack.image_type & _WATER for stack in stacks):
        return [stack for stack in stacks if not stack.image_type & _DIXON_ECHOES]
    return stacks


def _could_be_dynamic(stack: Stack) -> bool:
    kinds = stack.image_type
    # Dixon water images are the acquisition itself, though some scanners call them derived.
    if kinds & _NOT_ANATOMY or ("DERIVED" in kinds and not kinds & _WATER) or names.is_other_kind(stack.name):
        return False
    return all((stack.first.number(keyword) or 0) <= longest for keyword, longest in _LONGEST_T1_TIMES.items())
