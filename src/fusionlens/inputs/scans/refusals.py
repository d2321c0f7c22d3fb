"""Why a scan cannot be used."""

from contextlib import AbstractContextManager

import numpy as np

from fusionlens.errors import InputError
from fusionlens.storage.damage import Fault, reading

MAX_VOXELS = 500_000_000  # of one phase


class UnusableExamError(InputError):
    """Why an exam is set aside. The reason is counted in the report, so it quotes nothing from the files."""


def reading_exam(kind: str, damaged: str | None = None) -> AbstractContextManager[None]:
    """A block that parses an exam's files of this `kind`. A fault of theirs, and no other, sets the exam aside."""
    reasons = {
        Fault.MISSING: f"a {kind} file does not exist",
        Fault.FORBIDDEN: f"there is no permission to read a {kind} file",
        Fault.DAMAGED: damaged or f"a {kind} file is damaged",
    }
    return reading(lambda fault: UnusableExamError(reasons[fault]))


def check_size(shape: tuple[int, ...]) -> None:
    """Set the exam aside if a phase of this shape would take too much memory."""
    if np.prod(shape, dtype=float) > MAX_VOXELS:
        raise UnusableExamError(f"a phase has more than {MAX_VOXELS:,} voxels, which is the limit")
