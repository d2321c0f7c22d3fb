"""Every measure in every group of a column, as the lines of a table."""

from functools import cached_property

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.fairness.estimates import Bounded, Cells, GroupEstimates, aurocs, observed_over_expected, rates, ratio
from fusionlens.fairness.levels import Levels, patient_counts
from fusionlens.fairness.outcomes import Outcomes
from fusionlens.stats.estimates import measure_predictions

# These also get `<name>_difference`, from the patients outside the group, and `<name>_ratio`, to the largest group.
COMPARED = (
    "sensitivity",
    "specificity",
    "false_alarms",
    "ppv",
    "npv",
    "flag_rate",
    "accuracy",
    "auroc",
    "observed_over_expected",
)
_F_SCORES = {"f0.5": 0.5, "f1": 1, "f2": 2}


class GroupMeasures:
    """The measures within the groups `levels` of the rows `outcomes`."""

    def __init__(self, outcomes: Outcomes, levels: Levels) -> None:
        self.outcomes = outcomes
        self.levels = levels
        self.cells = Cells.of(levels.codes, outcomes.patients, len(levels))
        self.rows = np.bincount(levels.codes)
        self.patients = np.bincount(self.cells.group)

    @cached_property
    def by_name(self) -> dict[str, GroupEstimates]:
        """Each measure that can be compared between groups. With over two classes, only accuracy and AUROC."""
        outcomes = self.outcomes
        measures = {
            "auroc": aurocs(self.cells, outcomes.scores, outcomes.y, outcomes.widening),
            "accuracy": self.rate(outcomes.predictions == outcomes.y),
        }
        if outcomes.classes > 2:
            return measures
        case = outcomes.y == 1
        flagged = outcomes.predictions == 1
        measures |= {
            "sensitivity": self.rate(flagged, case),
            "specificity": self.rate(~flagged, ~case),
            "false_alarms": self.rate(flagged, ~case),
            "ppv": self.rate(case, flagged),
            "npv": self.rate(~case, ~flagged),
            "flag_rate": self.rate(flagged),
            "prevalence": self.rate(case),
        }
        for name, beta in _F_SCORES.items():
            measures[name] = rates(self.cells, case & flagged, (beta**2 * case + flagged) / (1 + beta**2))
        if outcomes.risks is not None:
            measures["observed_over_expected"] = observed_over_expected(self.cells, case, outcomes.risks)
        return measures

    @cached_property
    def patients_by_class(self) -> np.ndarray:
        """How many of each group's patients have a row of each class: (groups, classes)."""
        classes = self.outcomes.classes
        codes = self.levels.codes * classes + self.outcomes.y
        return patient_counts(codes, self.outcomes.patients, len(self.levels) * classes).reshape(-1, classes)

    def rate(self, events: np.ndarray, among: np.ndarray | None = None) -> GroupEstimates:
        """The share of true `events` in each group, over the rows in the mask `among`."""
        among = np.ones(len(events), bool) if among is None else among
        return rates(self.cells, events & among, among)

    def table(self) -> pd.DataFrame:
        """A line a group: its `column`, `level`, `rows` and `patients`, and each measure with `_low` and `_high`."""
        columns: dict[str, np.ndarray] = {}
        largest = int(self.rows.argmax())
        for name, measure in self.by_name.items():
            columns |= measure.own.columns(name)
            if name in COMPARED:
                columns |= measure.difference().columns(f"{name}_difference")
                columns |= measure.ratio_to(largest).columns(f"{name}_ratio")
        for name, derived in (self._derived() if self.outcomes.classes == 2 else self._over_classes()).items():
            columns |= derived.columns(name)
        who = {"column": self.levels.column, "level": self.levels.names, "rows": self.rows, "patients": self.patients}
        return pd.DataFrame(who | columns)

    def _derived(self) -> dict[str, Bounded]:
        """For two classes, the measures that follow from the rates, and the prevalence where it may be told."""
        sensitivity, specificity, false_alarms, ppv, prevalence = (
            self.by_name[name].own for name in ("sensitivity", "specificity", "false_alarms", "ppv", "prevalence")
        )
        balanced = (sensitivity.value + specificity.value) / 2
        down = np.hypot(sensitivity.value - sensitivity.low, specificity.value - specificity.low) / 2
        up = np.hypot(sensitivity.high - sensitivity.value, specificity.high - specificity.value) / 2
        one = np.ones(len(self.levels))
        hidden = np.any([privacy.hidden_groups(sizes) for sizes in self.patients_by_class.T], axis=0)
        shown = np.where(hidden, np.nan, 1)
        return {
            "balanced_accuracy": Bounded(balanced, balanced - down, balanced + up),
            "likelihood_ratio": ratio(sensitivity, false_alarms),
            "flagged_per_case": ratio(Bounded(one, one, one), ppv),
            "prevalence": Bounded(shown * prevalence.value, shown * prevalence.low, shown * prevalence.high),
        }

    def _over_classes(self) -> dict[str, Bounded]:
        """For more than two classes, the means over each group's classes."""
        parts = map(self.outcomes.take, self.cells.rows_by_group)
        by_group = [measure_predictions(part.predictions, part.y, part.patients, binary=False) for part in parts]
        names = ("sensitivity", "specificity", "balanced_accuracy")
        return {name: Bounded(*np.transpose([group[name].triple for group in by_group])) for name in names}
