"""Whom a model fails: named subgroups, shortcuts, and groups that nobody named. All of it works on plain arrays."""

from fusionlens.fairness.outcomes import FOUND, RULED_OUT, TOO_FEW, Outcomes
from fusionlens.fairness.search import FailingGroups, search_failing_groups
from fusionlens.fairness.shortcuts import Shortcuts, find_shortcuts
from fusionlens.fairness.subgroups import Subgroups, judge_subgroups
from fusionlens.fairness.traits import Traits

__all__ = [
    "FOUND",
    "RULED_OUT",
    "TOO_FEW",
    "FailingGroups",
    "Outcomes",
    "Shortcuts",
    "Subgroups",
    "Traits",
    "find_shortcuts",
    "judge_subgroups",
    "search_failing_groups",
]
