"""A page that links to a page for each of several outcomes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fusionlens.report.page import Report

_LONGEST_SLUG = 40


@dataclass(frozen=True, kw_only=True)
class LinkedReport(Report):
    """Its tables' `Link` cells lead to the pages of its `parts`, which are saved beside it.

    Attributes:
        parts: each outcome's own report.
        stem: the name of this page's file without its suffix, with which the others' begin.
    """

    parts: dict[str, Report] = field(default_factory=dict)
    stem: str = "report"

    @property
    def summary(self) -> dict[str, Any]:
        """The page's own, with each outcome's whole summary under `labels`."""
        own = super().summary
        return own | {"labels": {name: part.summary for name, part in self.parts.items()} | own.get("labels", {})}

    @property
    def addresses(self) -> dict[str, str]:
        return page_names(self.stem, self.parts)

    def save(self, path: str | Path) -> Path:
        """Write the page, and beside it that of each outcome.

        Returns:
            The first page's path.

        Raises:
            OSError: if a file cannot be written.
        """
        named = replace(self, stem=Path(path).stem)
        for name, file in named.addresses.items():
            self.parts[name].save(Path(path).with_name(file))
        return Report.save(named, path)


def page_names(stem: str, outcomes: Iterable[str]) -> dict[str, str]:
    """A file name for each outcome, safe on any system whatever it is called.

    >>> page_names("report", ["Pleural effusion", "../x"])
    {'Pleural effusion': 'report-1-pleural-effusion.html', '../x': 'report-2-x.html'}
    """
    names = {}
    for number, outcome in enumerate(outcomes, 1):
        words = re.findall("[a-z0-9]+", outcome.lower()[:_LONGEST_SLUG])
        names[outcome] = "-".join([stem, str(number), *words]) + ".html"
    return names
