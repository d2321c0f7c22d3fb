"""What the name of a series or a file says that it is."""

import re


def words_of(name: str) -> str:
    """Lower case, with digits apart from letters: "Ph1/ax_dyn" becomes "ph 1 ax dyn"."""
    return " ".join(re.findall(r"[a-z]+|\d+", name.lower()))


def is_segmentation(name: str) -> bool:
    """Whether a file is named as a mask. Not for series: to a scanner, "mask" is the pre-contrast phase."""
    return bool(re.search(r"\b(seg|segmentation|mask|label|roi)s?\b", words_of(name)))


def is_localiser(name: str) -> bool:
    """Whether a series is named as the quick one on which the others were planned."""
    return bool(re.search(r"\b(loc|locali[sz]er|locator|scout|survey|topogram|surview)\b", words_of(name)))
