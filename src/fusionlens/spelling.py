"""When two spellings name the same category, or the same patient."""

import re
import unicodedata

# What word processors and other scripts put for ASCII punctuation, beyond what Unicode's own folding covers.
_PLAIN_MARKS = {
    "'": "\u2018\u2019\u02bc",
    '"': "\u201c\u201d\u201e",
    "-": "\u2010\u2012\u2013\u2014\u2212",
    ",": "\u3001\u060c\u055d\u1363",  # ideographic, Arabic, Armenian and Ethiopic commas
    ";": "\u061b\u1364",
    ".": "\u3002\u06d4",
    "|": "\u2502\u2223\u00a6",
    ">=": "\u2265\u2267\u2a7e",
    "<=": "\u2264\u2266\u2a7d",
}
_TO_PLAIN = {ord(mark): ascii_mark for ascii_mark, marks in _PLAIN_MARKS.items() for mark in marks}
_GROUPED_DIGITS = re.compile(r"\d{1,3}([ ,']\d{3})+|\d{3}[ -]\d{3}[ -]\d{4}")
_NUMBERED = re.compile(r"([^\W\d_]*)[ _-]?0*(\d+)")


def plain(text: str) -> str:
    """`text` with ASCII punctuation and digits in place of other scripts', and without invisible characters.

    >>> plain("A\uff0cB\u3001C \u0661")
    'A,B,C 1'
    """
    if text.isascii():
        return text
    characters = unicodedata.normalize("NFKC", text).translate(_TO_PLAIN)
    visible = (character for character in characters if unicodedata.category(character) != "Cf")
    return "".join(str(unicodedata.decimal(character, character)) for character in visible)


def fold(text: str) -> str:
    """What is left of a name or a category when letter case, stray spaces and typography are set aside."""
    return tidy(plain(text)).casefold()


def tidy(text: str) -> str:
    """Single spaces, and no ".0" on a code that has been through a column of floats."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(unicodedata.normalize("NFC", text).split()))


def patient_key(patient: str) -> str:
    """What is left of an id after another export, which may change its letter case, leading zeros and spacing.

    >>> patient_key("000123"), patient_key("P-007"), patient_key("943 476 5919"), patient_key("01-20")
    ('123', 'p7', '9434765919', '01-20')
    """
    if patient.isascii() and patient.isdigit():  # most ids, and far quicker
        return patient.lstrip("0") or "0"
    key = " ".join(plain(patient).split()).casefold()
    if _GROUPED_DIGITS.fullmatch(key):
        key = re.sub(r"\D", "", key)
    numbered = None if key.startswith("-") else _NUMBERED.fullmatch(key)
    return numbered[1] + numbered[2] if numbered else key


def some_names(names: list[str], most: int = 20) -> str:
    """The first of the `names`, quoted, and how many more there are.

    >>> some_names(["a", "b", "c"], 2)
    "'a', 'b' and 1 more"
    """
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
