"""Write settings as YAML in which a user's names and values stay text."""

import re
import textwrap
from collections.abc import Mapping
from math import inf
from typing import Any

import yaml

_WIDTH = 120
_PLAIN = re.compile(r"[^\W\d][\w./-]*( [\w./-]+)*")
_KEYWORDS = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")
_GLUE = "\0"  # stands for a space at which no line may break; `quoted` lets none through


def quoted(text: str) -> str:
    r"""`text` in double quotes and on one line, with all that is not printable escaped.

    >>> print(quoted('a "b"\n# c'))
    "a \"b\"\n# c"
    """
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=inf).strip()


def flow(value: Any) -> str:
    """Text, a number, a Boolean, or a list or mapping of those, as YAML on one line.

    >>> print(flow({"column": "Age (y)", "absent": [-999, "UNK", "no"], "mark_absent": True}))
    {column: "Age (y)", absent: [-999, UNK, "no"], mark_absent: true}
    """
    return _flow(value).replace(_GLUE, " ")


def setting(key: str, value: Any, remark: str = "", *, depth: int = 0, active: bool = True) -> list[str]:
    """The lines of one setting, with a `remark` beside or above it.

    Args:
        value: None for a key whose settings follow.
        active: if not, the lines are comments, which give the setting once their `# ` is removed.
    """
    indent = "  " * depth + ("" if active else "# ")
    text = f"{_flow(key)}:" + ("" if value is None else f"{_GLUE}{_flow(value)}")
    lines = [line.replace(_GLUE, " ") for line in _wrapped(text, indent, indent + "    ")]
    beside = f"{lines[-1]}  # {_one_line(remark)}"
    if remark and (len(beside) <= _WIDTH or not active):  # above a comment, it could be taken for a setting
        return [*lines[:-1], beside]
    return [*comment(remark, depth=depth), *lines]


def comment(text: str, *, depth: int = 0) -> list[str]:
    """The lines of a comment; none for empty `text`."""
    indent = "  " * depth + "# "
    return _wrapped(_one_line(text), indent, indent)


def _flow(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_flow(key)}:{_GLUE}{_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return f"{value:.15g}"
    is_plain = _PLAIN.fullmatch(value) and value.lower() not in _KEYWORDS
    is_whole_number = re.fullmatch(r"0|-?[1-9][0-9]{0,14}", value)  # which a setting of text takes as it is typed
    return (value if is_plain or is_whole_number else quoted(value)).replace(" ", _GLUE)


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _wrapped(text: str, first: str, later: str) -> list[str]:
    return textwrap.wrap(
        text, _WIDTH, initial_indent=first, subsequent_indent=later, break_long_words=False, break_on_hyphens=False
    )
