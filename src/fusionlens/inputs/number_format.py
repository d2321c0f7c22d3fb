"""What the training table settles about a column of numbers."""

from typing import Literal, TypeAlias

from fusionlens.section import Section

DecimalMark: TypeAlias = Literal[".", ","]


class NumberFormat(Section):
    """It is stored with the model, so that a later cell is read alike in any company."""

    decimal: DecimalMark | None = None  # None if nothing in the table told
    grouped: bool = False  # whether some numbers had marks between thousands
    low: float | None = None  # what -inf stands for
    high: float | None = None  # what inf stands for
