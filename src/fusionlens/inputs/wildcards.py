"""Patterns such as `lab_*`, which stand for several names."""

import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any

from fusionlens.errors import InputError
from fusionlens.spelling import fold


def is_pattern(entry: str) -> bool:
    """Whether `entry` has a wildcard. It may still be a name, as `Smoker?` and `Weight [kg]` are."""
    return bool(re.search(r"[*?[]", entry))


def fitting(pattern: str, names: Collection[str]) -> list[str]:
    """The `names` that fit, in their order, whatever their letter case. An underscore is a space.

    `*` is any text and `?` one character. Brackets are read as written, and as a set such as `[0-9]` if nothing fits.

    >>> fitting("lab_*", ["Lab Na", "label", "lab_k"]), fitting("* [kg]", ["Weight [kg]", "Lab k"])
    (['Lab Na', 'lab_k'], ['Weight [kg]'])
    """
    keys = {name: pattern_key(name) for name in names}
    as_written = [name for name, key in keys.items() if fnmatchcase(key, pattern_key(pattern).replace("[", "[[]"))]
    return as_written or [name for name, key in keys.items() if fnmatchcase(key, pattern_key(pattern))]


def named_by(entry: str, names: Collection[str]) -> list[str]:
    """`entry` if it is one of `names`; else those that fit it as a pattern."""
    if entry in names:
        return [entry]
    return fitting(entry, names) if is_pattern(entry) else []


def group_members(groups: Any, inputs: Collection[str]) -> dict[str, tuple[str, ...]]:
    """The inputs of each group, from a setting that gives each a name, a pattern, or a list of those.

    Raises:
        InputError: if the setting has another form, a group is empty, or an entry fits no input.

    >>> group_members({"blood": ["lab_*", "crp"]}, ["age", "crp", "lab_na", "lab_k"])
    {'blood': ('lab_na', 'lab_k', 'crp')}
    """
    if not isinstance(groups, Mapping):
        raise InputError("`input_groups` must map each group's name to its inputs, such as {'liver': ['ast', 'alt']}.")
    members = {}
    for group, setting in groups.items():
        entries = list(setting) if isinstance(setting, Collection) and not isinstance(setting, str) else [setting]
        if not entries:
            raise InputError(f"`input_groups` gives {group!r} no inputs.")
        names = []
        for entry in map(str, entries):
            if not (found := named_by(entry, inputs)):
                raise InputError(f"`input_groups` lists {entry!r} under {group!r}, which is no input and fits none.")
            names += found
        members[str(group)] = tuple(dict.fromkeys(names))
    return members


def pattern_key(name: str) -> str:
    """What is compared of a name or a pattern."""
    return fold(name).replace("_", " ")
