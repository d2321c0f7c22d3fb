"""Columns of numbers that belong together, and the patterns that name them."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fusionlens.drafting import names
from fusionlens.drafting.columns import Column
from fusionlens.inputs.wildcards import is_pattern, pattern_key

MOST_SINGLE = 100  # inputs of one number; an audit of more is slow, and says little of each

_FEWEST_FOR_PATTERN = 4
_FIRST_WORD = re.compile(r"[^\W_]+[_ .:-]+(?=\S)|[^\W\d_]+(?=\d+$)")
_NO_FAMILY = re.compile(r"has|had|is|was|any|no|n|num|number|total|days|time|patient|pt|min|max|mean|first|last")
_ASPECT = re.compile(
    r"\d+|min(imum)?|max(imum)?|mean|avg|median|sd|std|first|last|low(est)?|high(est)?|left|right|sys(tolic)?|"
    r"dia(stolic)?|[xyz]"
)


@dataclass(frozen=True)
class Family:
    """Columns that make one input.

    Attributes:
        stem: the words that their names share.
        entries: the names and patterns that give exactly these columns.
    """

    stem: str
    columns: list[Column]
    entries: list[str]
    remark: str


def find_families(numbers: Sequence[Column], others: Collection[str]) -> list[Family]:
    """The families among `numbers`: those that start alike, as `lab_*`, and then aspects of one measure.

    Args:
        others: the table's further columns, which a pattern must not fit.
    """
    families: list[Family] = []
    single = {column.name: column for column in numbers if not names.is_age_or_sex(column.name)}
    all_names = [*others, *(column.name for column in numbers)]

    def add(stem: str, candidates: list[Column], fewest: int, remark: str, prefix: str = "") -> None:
        members = _sharing_codes(candidates)
        if len(members) >= fewest:
            listed = [column.name for column in members]
            entries = _covering(listed, all_names, prefix) if prefix else listed
            families.append(Family(stem, members, entries, f"{len(members):,} columns {remark}"))
            for name in listed:
                del single[name]

    by_start = defaultdict(list)
    for name, column in single.items():
        if (start := _FIRST_WORD.match(name)) and not _NO_FAMILY.fullmatch(names.phrase(start[0])):
            by_start[pattern_key(name)[: len(start[0])]].append(column)
    for prefix, candidates in by_start.items():
        add(prefix, candidates, _FEWEST_FOR_PATTERN, "that start alike, as one input.", prefix)

    by_measure = defaultdict(list)
    for name, column in single.items():
        words = names.phrase(names.unit_in(name)[0]).split()
        stem = [word for word in words if not _ASPECT.fullmatch(word)]
        if stem and stem != words:
            by_measure[" ".join(stem)].append(column)
    for measure, candidates in by_measure.items():
        add(measure, candidates, 2, "of one measure, as one input.")

    if len(single) > MOST_SINGLE:
        add("numbers", list(single.values()), 2, "as one input, as they are too many to audit singly.")
    return families


def _sharing_codes(columns: list[Column]) -> list[Column]:
    """The columns but for those with a code for "not known" that is a true value in another of them."""
    codes = {code for column in columns for code in column.settings.get("absent", ()) if not isinstance(code, str)}
    true_values = {code for code in codes if any((column.values.to_numpy() == code).any() for column in columns)}
    return [column for column in columns if true_values.isdisjoint(column.settings.get("absent", ()))]


def _covering(members: list[str], all_names: list[str], prefix: str) -> list[str]:
    """Few patterns and names that give `members`, which start with `prefix`, and no other of `all_names`."""
    fitting = [name for name in all_names if pattern_key(name).startswith(prefix)]
    start = members[0][: len(prefix)]
    if len(members) < _FEWEST_FOR_PATTERN or is_pattern(start) or pattern_key(start + "*") != prefix + "*":
        return members
    if len(fitting) == len(members):
        return [f"{start}*"]
    by_longer_prefix = defaultdict(list)
    for name in members:
        by_longer_prefix[pattern_key(name)[: len(prefix) + 1]].append(name)
    return [
        entry
        for longer, some in by_longer_prefix.items()
        for entry in (some if longer == prefix else _covering(some, fitting, longer))
    ]
