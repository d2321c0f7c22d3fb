"""Where a report has evidence for each item of TRIPOD+AI (Collins and others, BMJ 2024;385:e078378).

The items are in tripod.csv, in our own words. Each has the `keys` of the summary whose chapters bear on it, and what a
person must `write`. `otherwise` is added to that where the report has none of those chapters.
"""

from collections.abc import Sequence
from importlib.resources import files

import pandas as pd

from fusionlens.auditing.governance.subject import Subject
from fusionlens.auditing.governance.verdict import is_on_performance
from fusionlens.report import Chapter, Table, Text

_NOTHING = "\N{EN DASH}"


def tripod_chapter(chapters: Sequence[Chapter], subject: Subject) -> Chapter:
    """The checklist. It points only to those of `chapters` that answered their question."""
    stated = {"period": subject.period, "trained": subject.trained_here, **dict(subject.card)}
    places = [(key, chapter.title) for chapter in chapters if chapter.blocks for key in _answered(chapter)]
    places += [(key, "Model card") for key, value in stated.items() if value]
    places.append(("settings", "Settings"))

    lines = []
    with files(__package__).joinpath("tripod.csv").open(encoding="utf-8") as file:
        items = pd.read_csv(file, dtype="str", keep_default_na=False)
    for item in items.to_dict("records"):
        evidence = list(dict.fromkeys(title for key, title in places if key in item["keys"].split()))
        task = item["write"] if evidence else f"{item['otherwise']} {item['write']}".strip()
        lines.append((item["item"], item["subject"], "; ".join(evidence) or _NOTHING, task or _NOTHING))
    table = pd.DataFrame(lines, columns=["Item", "Subject", "Evidence in the report", "A person must still write"])

    with_evidence = int((table["Evidence in the report"] != _NOTHING).sum())
    text = (
        "TRIPOD+AI (Collins and others, BMJ 2024;385:e078378) lists what a paper on a prediction model should state. "
        f"This report has evidence for {with_evidence} of its {len(table)} items, which are given here in our own "
        "words. Evidence is not compliance: check a paper against the published list."
    )
    return Chapter("TRIPOD+AI", [Text(text), Table(table)], appendix=True, file="tripod.html")


def _answered(chapter: Chapter) -> list[str]:
    """The keys for which the chapter has figures. Many add to `model`, which here stands for the performance alone."""
    return [key for key, value in chapter.summary.items() if value and (key != "model" or is_on_performance(chapter))]
