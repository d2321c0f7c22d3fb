"""Whom a model fails: named subgroups, shortcuts, and groups that nobody named. All of it works on plain arrays."""

from fusionlens.fairness.outcomes import FOUND, RULED_OUT, TOO_FEW, Outcomes
from fusionlens.fairness.subgroups import Subgroups, judge_subgroups

__all__ = ["FOUND", "RULED_OUT", "TOO_FEW", "Outcomes", "Subgroups", "judge_subgroups"]
