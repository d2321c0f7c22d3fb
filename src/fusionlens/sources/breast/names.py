"""What the name of a series or a file says of its place in a dynamic acquisition."""

import re

from fusionlens.inputs.scans.names import is_localiser, words_of

PRE = 0
SOME_POST = -1  # after contrast, with no number

_DYNAMIC = re.compile(r"dyn|vibrant|multiphase|\bdce\b|twist|thrive|disco|\bpass\b")
_OTHER = re.compile(r"\b(t 2|stir|tirm|dwi|dti|adc|diff\w*|sub|subtract\w*|mip)\b")
_UNSUPPRESSED = re.compile(r"\b(non?|without) ?(fs|fat)")
_PLAIN_T1 = re.compile(r"((t 1|w|ax|axial|tra|sag|sagittal|cor|coronal|[23] d|[ft]?se|bilat|bilateral|breast) ?)+")
_NUMBERED = re.compile(r"\b(?:ph|post|post contrast|pass) (\d)\b(?! d\b)|\b(\d) (?:st|nd|rd|th)\b")


def named_phase(name: str) -> int | None:
    """`PRE`, the number of a post-contrast phase, `SOME_POST`, or None if the name does not say."""
    words = words_of(name)
    pre = re.search(r"\b(pre(contrast|gad)?|mask)\b", words)
    post = re.search(r"\bpost(contrast|gad)?\b", words)
    if pre:
        return None if post else PRE
    if number := _NUMBERED.search(words):
        return int(number[1] or number[2])
    return SOME_POST if post else None


def is_dynamic(name: str) -> bool:
    """Whether the name is that of a dynamic acquisition, or of one of its phases."""
    return named_phase(name) is not None or bool(_DYNAMIC.search(words_of(name)))


def is_other_kind(name: str) -> bool:
    """A T2, diffusion or planning series, or one that was computed from others."""
    return is_localiser(name) or bool(_OTHER.search(words_of(name)))


def is_plain_t1(name: str) -> bool:
    """The series without fat suppression that most protocols take before the dynamic one."""
    words = words_of(name)
    return bool(_UNSUPPRESSED.search(words) or ("t 1" in words and _PLAIN_T1.fullmatch(words)))
