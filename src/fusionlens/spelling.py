"""When two spellings name the same category, or the same patient."""

import re
import unicodedata


def fold(text: str) -> str:
    """What is left of a name or a category when letter case and stray spaces are set aside."""
    return tidy(unicodedata.normalize("NFKC", text)).casefold()


def tidy(text: str) -> str:
    """Single spaces, and no ".0" on a code that has been through a column of floats."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(unicodedata.normalize("NFC", text).split()))


def patient_key(patient: str) -> str:
    """What is left of an id after another export: letter case may change, and a spreadsheet drops leading zeros."""
    return re.sub(r"^0+(?=\d+$)", "", patient.casefold())
