"""Cut a note into sentences."""

import re

# A line break alone ends no sentence, as reports are often wrapped at a fixed width.
_BREAK = re.compile(
    r"""
    (?<=[.!?;])(?<!\b[A-Z]\.)(?<!\b[DM]r\.)(?<!\bMs\.)(?<!\bMrs\.)(?<!\bvs\.)(?<!\be\.g\.)(?<!\bi\.e\.)(?<!^\d\.)(?<![.:]\s\d\.)\s+
    | (?<=[a-z]{2}\.)(?=[A-Z])
    | (?<=[\u3002\uff01\uff1f])
    | \n[^\S\n]*\n
    | \n(?=[^\S\n]*(?:[-*\u2022]\s|\d{1,2}[.)]\s|[A-Z][A-Za-z /]{1,30}:))
    """,
    re.VERBOSE | re.MULTILINE,
)
_MOST_WORDS = 60  # of a sentence; a longer run without a stop is cut


def sentences(text: str) -> list[str]:
    """The sentences of `text`, in order, with single spaces between their words. No word is lost.

    >>> sentences("Seen by Dr. Lee.  No focal\\nopacity.\\nIMPRESSION: 1. Nodule of 1.5 cm.")
    ['Seen by Dr. Lee.', 'No focal opacity.', 'IMPRESSION: 1. Nodule of 1.5 cm.']
    """
    runs = (part.split() for part in _BREAK.split(text))
    return [" ".join(run[start : start + _MOST_WORDS]) for run in runs for start in range(0, len(run), _MOST_WORDS)]
