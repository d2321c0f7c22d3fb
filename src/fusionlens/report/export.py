"""Tables for spreadsheets."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from fusionlens.storage.atomic import atomic_write

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` without its index. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = frame.copy()
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        safe[column] = safe[column].map(_as_text)
    with atomic_write(path) as partial:
        safe.rename(columns=_as_text).to_csv(partial, index=False, encoding="utf-8-sig")


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
