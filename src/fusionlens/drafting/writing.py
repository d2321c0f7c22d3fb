"""Write a draft as a commented study file, and tell of it in a few lines."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fusionlens.drafting.columns import NO_FILES, STRAY_CELLS
from fusionlens.drafting.draft import Draft
from fusionlens.drafting.inputs import Namer
from fusionlens.drafting.labels import Outcome
from fusionlens.drafting.yaml_text import comment, flow, quoted, setting
from fusionlens.errors import InputError
from fusionlens.study.loading import study_files

_MOST_NAMED = 20


def study_name(table: Path, name: str | None, folders: Sequence[Path]) -> str:
    """A name under which a run finds the file that is written to the current folder: `name`, or the table's.

    Args:
        folders: the others in which a run looks for studies.

    Raises:
        InputError: if `name` is not one word, or another study has it.
    """
    taken = {other.casefold(): file for other, file in study_files(folders).items()}
    if name is None:
        stem = re.sub(r"[^\w-]+", "_", Path(table.name.removesuffix(".gz")).stem).strip("_-") or "study"
        while stem.casefold() in (*taken, "null"):
            stem = f"my_{stem}"
        return stem
    name = name.removesuffix(".yml")
    if not re.fullmatch(r"\w[\w-]*", name) or name.casefold() == "null":
        raise InputError(f"--name takes letters, digits, _ and -, such as pneumonia; not {name!r}.")
    if name.casefold() in taken:
        raise InputError(f"There is already a study {name!r}, in {taken[name.casefold()]}. Choose another --name.")
    return name


def study_text(draft: Draft, command: str) -> str:
    """The study file. `command` is the one that runs it."""
    title = draft.outcomes[0].name if len(draft.outcomes) == 1 else f"{len(draft.outcomes)} outcomes"
    lines = [
        *comment("Drafted by `fusionlens init`. Keep only the inputs that are known when the prediction is made."),
        *comment(command),
        *setting("title", f"{title} in {draft.table.name}"),
        *setting("source", str(draft.source)),
        "",
        "data:",
    ]
    for key, value in draft.data.items():
        lines += setting(key, value, draft.remarks.get(key, ""), depth=1)
    lines += [*_label_lines(draft.outcomes), "", "inputs:"]
    for one in draft.inputs:
        if not one.reason:
            lines += setting(one.name, one.settings, one.remark, depth=1)
    if left_out := [one for one in draft.inputs if one.reason]:
        lines += ["", *comment("Left out. To put one back, remove the # before its name.", depth=1)]
        for one in left_out:
            lines += setting(one.name, one.settings, one.reason, depth=1, active=False)
    if draft.subgroups:
        lines += ["", *setting("subgroups", draft.subgroups, "The report checks performance in each.")]
    if draft.unused:
        lines += ["", "# Columns that are no inputs:"]
        lines += [line for name, reason in draft.unused.items() for line in comment(f"- {quoted(name)}: {reason}")]
    return "\n".join(lines) + "\n"


def refuse_to_overwrite(file: Path, *, force: bool) -> None:
    """Raise an `InputError` if `file` exists, unless `force`."""
    if file.exists() and not force:
        raise InputError(f"{file} exists already. Choose another --name, or overwrite it with --force.")


def save(text: str, file: Path, *, force: bool) -> None:
    """Write the study file. One that appeared in the meantime is replaced only with `force`."""
    try:
        with file.open("w" if force else "x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror}.") from error


def account(draft: Draft) -> Iterator[str]:
    """What the user must know of the draft without opening it, a line each."""
    kinds = Counter(one.settings["kind"] for one in draft.inputs if not one.reason)
    yield f"Inputs: {', '.join(f'{count} {kind}' for kind, count in kinds.items())}."
    if len(draft.outcomes) == 1:
        (outcome,) = draft.outcomes
        yield f"Classes: {_some(outcome.class_names)}. {outcome.remark}".strip()
    else:
        yield f"Labels: {_some([outcome.name for outcome in draft.outcomes])}."
    for key in ("patient", "split"):
        if key in draft.remarks:
            yield draft.remarks[key]
    for one in draft.inputs:
        if one.settings.get("optional") and not one.reason:
            yield f"Some rows have no file for {one.name}, and count as lacking it."
    reasons = {one.columns[0]: one.reason for one in draft.inputs if one.reason} | draft.unused
    if leaks := [name for name, reason in reasons.items() if "likely leak" in reason]:
        yield f"Left out as likely leaks: {_some(leaks)}."
    if others := [name for name in reasons if name not in leaks]:
        yield f"Left out for other reasons, which the file gives: {_some(others)}."
    yield from (
        f"{quoted(name)}: {reason}"
        for name, reason in reasons.items()
        if reason == NO_FILES or reason.startswith(STRAY_CELLS)
    )


def _label_lines(outcomes: list[Outcome]) -> list[str]:
    if len(outcomes) == 1:
        return setting("label", _label(outcomes[0]), outcomes[0].remark, depth=1)
    namer = Namer([])
    lines = setting("labels", None, depth=1)
    uses = Counter(outcome.name for outcome in outcomes)
    for outcome in outcomes:
        name = outcome.name if uses[outcome.name] == 1 else outcome.class_names[1]
        remark = outcome.remark.replace("are left out", "are left out of this outcome")
        lines += setting(namer.name(name), _label(outcome), remark, depth=2)
    return lines


def _label(outcome: Outcome) -> Any:
    """The label's settings in their shortest form."""
    if len(outcome.settings) == 1:
        return outcome.column
    return {
        key: value[0] if value and isinstance(value, list) and len(value) == 1 else value
        for key, value in outcome.settings.items()
    }


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(map(flow, names[:_MOST_NAMED])) + more
