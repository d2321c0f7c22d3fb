"""Progress of long steps."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Iterable[T], what: str, total: int | None = None) -> Iterable[T]:
    """Yield `items`, with a bar once they have taken two seconds. A log file gets fewer updates than a terminal."""
    return tqdm(items, desc=what, total=total, delay=2, mininterval=0.2 if sys.stderr.isatty() else 10, leave=False)
