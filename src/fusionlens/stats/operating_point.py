"""The operating point: what a threshold is to achieve, and how sure it is to do so on new patients."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, nan
from numbers import Real
from typing import Any, Literal, Self, get_args

import numpy as np

from fusionlens.errors import InputError
from fusionlens.stats.thresholds import balanced_cut, cut_above, cut_at_risk, cut_below

Target = Literal["sensitivity", "specificity", "flag_rate", "risk"]
OperatingSetting = Literal["balanced"] | Mapping[str, float]  # as a user writes it


@dataclass(frozen=True)
class OperatingPoint:
    """How the threshold of a model with two classes is chosen.

    Attributes:
        kind: "risk" fixes the threshold on the model's own output. The others choose it on validation rows:
            "balanced" for the best sum of sensitivity and specificity, and the rest to meet `target`.
        target: the least sensitivity or specificity, the greatest share of rows flagged, or the risk.

    Example:
        >>> print(OperatingPoint.of({"sensitivity": 0.9}))
        a sensitivity of 90%
    """

    kind: Literal["balanced"] | Target = "balanced"
    target: float = 0.0

    @classmethod
    def of(cls, setting: Any) -> Self:
        """The operating point that a user wrote as "balanced", or as a dictionary with one target.

        Raises:
            InputError: if it is neither, or the target is not between 0 and 1.
        """
        if isinstance(setting, cls):
            return setting
        if isinstance(setting, str) and setting == "balanced":
            return cls()
        if not isinstance(setting, Mapping) or len(setting) != 1 or next(iter(setting)) not in get_args(Target):
            raise InputError(
                "`operating_point` must be 'balanced', or one of sensitivity, specificity, flag_rate and risk with its "
                f"target, as in {{'sensitivity': 0.9}}. It is {setting!r}."
            )
        ((kind, target),) = setting.items()
        return cls(kind, as_share(target, f"`operating_point.{kind}`"))

    @property
    def is_fitted(self) -> bool:
        """Whether validation rows choose the threshold."""
        return self.kind != "risk"

    @property
    def is_rate(self) -> bool:
        """Whether the target is a sensitivity, a specificity or a flag rate."""
        return self.kind not in ("balanced", "risk")

    @property
    def allowance(self) -> float:
        """For a rate, the share of the `counted` rows that may lie on the wrong side of the threshold."""
        return self.target if self.kind == "flag_rate" else 1 - self.target

    @property
    def fewest_rows(self) -> int:
        """For a rate, the fewest `counted` rows on which it can be met: 19 for a sensitivity of 95%."""
        return ceil(1 / self.allowance - 1e-9) - 1

    def counted(self, y: np.ndarray) -> np.ndarray:
        """The mask of the rows over which the target is measured."""
        if self.kind in ("sensitivity", "specificity"):
            return y == (self.kind == "sensitivity")
        return np.ones(len(y), bool)

    def is_against(self, score: np.ndarray, cut: float) -> np.ndarray:
        """For a rate, which rows use up the `allowance`, if they are `counted`."""
        flagged = score >= np.float64(cut)
        return ~flagged if self.kind == "sensitivity" else flagged

    def cut(self, score: np.ndarray, y: np.ndarray) -> float:
        """The log-odds from which rows are flagged, given validation rows' log-odds `score` and labels `y`."""
        if self.kind == "risk":
            return cut_at_risk(self.target)
        if self.kind == "balanced":
            return balanced_cut(score, y)
        find = cut_below if self.kind == "sensitivity" else cut_above
        return find(score, self.counted(y), self.allowance)

    def __str__(self) -> str:
        if self.kind == "balanced":
            return "the best balance of sensitivity and specificity"
        return f"a {self.kind.replace('_', ' ')} of {100 * self.target:.4g}%"


@dataclass(frozen=True)
class ZoneTargets:
    """What the boundaries of the three zones are to achieve.

    Attributes:
        sensitivity: the share of cases that is not ruled out.
        specificity: the share of the other rows that is not ruled in.
    """

    sensitivity: float = 0.95
    specificity: float = 0.95

    @classmethod
    def of(cls, setting: Any) -> Self:
        """The targets that a user wrote as a dictionary; the defaults for None.

        Raises:
            InputError: if a key is unknown, or a target is not between 0.5 and 1.
        """
        setting = {} if setting is None else setting
        if not isinstance(setting, Mapping) or setting.keys() - {"sensitivity", "specificity"}:
            raise InputError(
                f"`zones` must be targets such as {{'sensitivity': 0.98, 'specificity': 0.9}}: {setting!r}"
            )
        targets = {name: as_share(value, f"`zones.{name}`") for name, value in setting.items()}
        if min(targets.values(), default=1) <= 0.5:
            raise InputError("The targets of `zones` must be above 0.5: each is the share that must be kept safe.")
        return cls(**targets)


DEFAULT_ZONES = ZoneTargets()


def as_share(value: Any, name: str) -> float:
    """The setting `name` as a number strictly between 0 and 1, or an `InputError`."""
    try:
        share = float(value) if isinstance(value, Real | str) else nan
    except ValueError:
        share = nan
    if not 0 < share < 1:
        raise InputError(f"{name} must be a number above 0 and below 1, such as 0.9 for 90%. It is {value!r}.")
    return share
