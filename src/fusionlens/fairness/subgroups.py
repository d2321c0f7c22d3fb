"""Does the model do as well in each named group, and in each crossing of two, as in the other patients?"""

from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import pandas as pd

from fusionlens import privacy
from fusionlens.errors import InputError
from fusionlens.fairness.gaps import BY_PREVALENCE, judge_gaps
from fusionlens.fairness.levels import CROSS, Levels, crossed_levels, group_levels
from fusionlens.fairness.outcomes import FOUND, RULED_OUT, TOO_FEW, Outcomes, overall_verdict
from fusionlens.fairness.table import GroupMeasures

FALSE_WARNINGS = 0.05  # the chance of any, for a model that treats all groups alike
MOST_CROSSED = 6  # columns, which make 15 pairs
_CROSSED_SHARE = 0.2  # of that chance


@dataclass(frozen=True)
class Subgroups:
    """An audit's answer on subgroups, as `.results.subgroups`. It holds aggregates only.

    Attributes:
        table: a line a group: its `column`, `level`, `rows` and `patients`, whether it is `crossed`, and each measure
            with `_low` and `_high`. `<measure>_difference` is from the patients outside the group, and
            `<measure>_ratio` is to the column's largest group.
        gaps: a line for each group and judged `measure`: its `value`, that of the `others`, their `gap` (a ratio for
            calibration) and the `verdict`. `harm` is the gap over the tolerated one, above 0 where the group fares
            worse, and `strength` is in standard errors. `patients_needed` is the group's size that would settle it.
            `label` is the class whose rows the measure is taken on.
        undivided: the columns that have only one group of 11 patients or more, or none.
        pooled: the columns with values that too few patients have, which were judged only together with others.
        uncrossed: the pairs of columns that were not judged together.
        patients: all that were judged.
    """

    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    gaps: pd.DataFrame = field(default_factory=pd.DataFrame)
    undivided: tuple[str, ...] = ()
    pooled: tuple[str, ...] = ()
    uncrossed: tuple[str, ...] = ()
    patients: int = 0

    @property
    def verdict(self) -> str:
        """`FOUND`, `RULED_OUT` if every gap in every column was, or else `TOO_FEW`."""
        verdicts = [RULED_OUT if verdict == BY_PREVALENCE else verdict for verdict in self.gaps.get("verdict", ())]
        return overall_verdict([*verdicts, *(TOO_FEW for _ in self.undivided)])

    @property
    def found(self) -> pd.DataFrame:
        """The lines of `gaps` that were found. Groups that fare worse come first, and among those the surest.

        A group that fares better is left out where that only mirrors another's faring worse.
        """
        if self.gaps.empty:
            return self.gaps
        found = self.gaps[self.gaps["verdict"] == FOUND]
        order = pd.DataFrame({"worse": found["harm"] > 0, "sure": found["strength"], "large": found["harm"].abs()})
        found = found.loc[order.sort_values(list(order), ascending=False).index]
        is_worse = found["harm"] > 0
        is_mirrored = is_worse.groupby([found["column"], found["measure"], found["label"]]).transform("any")
        return found[is_worse | ~is_mirrored]

    def with_reliability(self, by_subgroup: pd.DataFrame | None) -> "Subgroups":
        """The answer with each group's mean `stated` reliability, from `ReliabilityEvaluation.subgroups`."""
        if by_subgroup is None or by_subgroup.empty:
            return self
        return replace(self, table=self.table.merge(by_subgroup[["column", "level", "stated"]], how="left"))


def judge_subgroups(y: Any, risks: Any, predictions: Any, patients: Any, groups: pd.DataFrame) -> Subgroups:
    """Judge each group's sensitivity, false alarms, AUROC and calibration against those of the other patients.

    Args:
        y: each row's class, from 0.
        risks: the model's own probabilities: (rows,) for two classes, and (rows, classes) for more.
        predictions: each row's predicted class, at the threshold that all groups share.
        patients: each row's patient; None if each row is one.
        groups: a column for each kind of subgroup.

    Returns:
        Every measure in every group, and the verdict on each gap.

    Raises:
        InputError: if the arguments differ in length.

    Example:
        >>> import numpy as np
        >>> y = np.arange(200) % 2
        >>> site = np.repeat(["north", "south"], 100)
        >>> risks = np.where(site == "north", 0.2 + 0.6 * y, 0.1 + 0.2 * y)
        >>> answer = judge_subgroups(y, risks, risks >= 0.5, None, pd.DataFrame({"site": site}))
        >>> answer.verdict, answer.found.iloc[0][["where", "measure"]].tolist()
        ('found', ['site is south', 'sensitivity'])
    """
    return judge_outcomes(Outcomes.of(y, risks, predictions, patients), groups)


def judge_outcomes(outcomes: Outcomes, groups: pd.DataFrame) -> Subgroups:
    """`judge_subgroups`, for rows that are `Outcomes` already."""
    columns = named_levels(outcomes, groups)
    divided = [levels for levels in columns if len(levels) > 1]
    crossings = [crossed_levels(*pair, outcomes.patients) for pair in combinations(divided[:MOST_CROSSED], 2)]
    crossed = [levels for levels in crossings if levels is not None]

    single_share = 1 - _CROSSED_SHARE if crossed else 1
    chances = [(levels, False, single_share / max(len(divided), 1)) for levels in columns]
    chances += [(levels, True, _CROSSED_SHARE / len(crossed)) for levels in crossed]
    tables, gaps = [], []
    for levels, is_crossed, share in chances:
        measures = GroupMeasures(outcomes, levels)
        tables.append(measures.table().assign(crossed=is_crossed))
        if len(levels) > 1:
            gaps.append(judge_gaps(measures, share * FALSE_WARNINGS).assign(crossed=is_crossed))

    judged = {levels.column for levels in (*divided, *crossed)}
    pairs = [first.column + CROSS + second.column for first, second in combinations(divided, 2)]
    return Subgroups(
        table=pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(),
        gaps=pd.concat(gaps, ignore_index=True) if gaps else pd.DataFrame(),
        undivided=tuple(str(column) for column in groups if str(column) not in judged),
        pooled=tuple(levels.column for levels in divided if levels.has_pool),
        uncrossed=tuple(pair for pair in pairs if pair not in judged),
        patients=outcomes.patient_count,
    )


def named_levels(outcomes: Outcomes, groups: pd.DataFrame) -> list[Levels]:
    """The groups of each column of `groups`; none if all the rows together are a small group.

    Raises:
        InputError: if `groups` has another number of rows.
    """
    if len(groups) != len(outcomes):
        raise InputError(f"There are {len(outcomes)} rows, but `groups` has {len(groups)}.")
    if privacy.is_small(outcomes.patient_count):
        return []
    return [group_levels(values, outcomes.patients) for _, values in groups.items()]
