"""What a challenger must pass to become the champion."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from fusionlens import privacy
from fusionlens.auditing.formats import metric_value
from fusionlens.performance.discrimination import Performance
from fusionlens.report.blocks import WarningKind
from fusionlens.report.wording import estimate, listed
from fusionlens.retraining.collapse import COLLAPSE, Collapse, Refusals
from fusionlens.retraining.comparison import Comparison, Paired
from fusionlens.retraining.group_changes import GroupChanges
from fusionlens.section import Section
from fusionlens.study import Study
from fusionlens.study.loading import pipeline_settings

Share = Annotated[float, Field(ge=0, le=1)]
_AT_THRESHOLD = {
    "balanced_accuracy": "balanced accuracy",
    "net_benefit": "net benefit (1 is perfect)",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
}


class Gates(Section):
    """The keys of `pipelines.retrain`. docs/retraining.md explains each."""

    min_patients_per_class: int = Field(10, ge=2)
    min_auroc: Share = 0.6
    max_calibration_error: Share = 0.05
    max_calibration_error_missing: Share = 0.1  # the worst of many figures, so it gets more room
    max_auroc_drop: Share = 0.01
    max_possible_auroc_drop: Share = 0.05
    max_balanced_accuracy_drop: Share = 0.05
    max_sensitivity_drop: Share | None = None
    max_specificity_drop: Share | None = None
    max_brier_rise: Share = 0.01
    max_auroc_drop_missing: Share = 0.05
    max_net_benefit_drop: Share = 0.1  # as a share of a perfect model's
    max_subgroup_drop: Share = 0.1  # in a rate; half of it in AUROC
    max_auroc_drop_since_audit: Share = COLLAPSE
    max_out_of_range: Share = 0.25

    @classmethod
    def of(cls, study: Study) -> "Gates":
        return pipeline_settings(cls, study, "retrain")


@dataclass(frozen=True)
class Check:
    """One gate's verdict on a challenger."""

    name: str
    passed: bool
    result: str  # a sentence
    rule: str
    kind: WarningKind = "no_added_value"  # of the warning, if it fails
    about: str | None = None


def check(gates: Gates, performance: Performance, comparison: Comparison) -> list[Check]:
    """Every gate that applies. A figure that could not be measured is NaN, and passes none."""
    checks = list(_absolute(gates, performance.of_kept_model, comparison.calibration))
    if comparison.obstacle:
        checks.append(Check("comparable", False, comparison.obstacle, "can be compared with the model in use", "input"))
    if comparison.paired:
        checks += _relative(gates, comparison.paired)
    return checks


def _absolute(gates: Gates, performance: Performance, calibration: pd.DataFrame) -> Iterator[Check]:
    yield _enough("test_patients", performance.rarest_patients, "test patients", gates)
    value, low, high = performance.metrics["auroc"]
    yield Check(
        "auroc",
        value >= gates.min_auroc and low > 0.5,
        f"On its test patients, the new model's AUROC is {estimate(value, low, high)}.",
        f"at least {gates.min_auroc:g}, and clearly above 0.5",
        "chance" if not low > 0.5 else "no_added_value",
    )
    recorded = calibration.iloc[0]
    without = calibration.iloc[1:].dropna()
    yield _calibrated("calibration", recorded, "The new model's", gates.max_calibration_error)
    if len(without):
        worst = without.sort_values(["low", "error"]).iloc[-1]
        whose = f"Without {listed(worst['missing'])}, the worst case, its"
        yield _calibrated("calibration_missing", worst, whose, gates.max_calibration_error_missing)


def _relative(gates: Gates, paired: Paired) -> Iterator[Check]:
    overall = paired.overall.set_index("measure")
    auroc, brier = overall.loc["auroc"], overall.loc["brier"]
    if paired.labels_reversed:
        result = f"The model in use now has an AUROC of {auroc['champion']:.2f}: the labels seem to have been swapped."
        yield Check("labels", False, result, "not clearly below 0.5", "chance")
    if paired.collapse:
        yield _recovery(paired.collapse, gates.max_auroc_drop_since_audit)
    yield _in_range(paired.refusals, gates.max_out_of_range)
    yield _enough("shared_patients", paired.rarest_patients, "of the patients new to both models", gates)
    yield Check(
        "auroc_change",
        bool(auroc["change"] >= -gates.max_auroc_drop),
        f"The AUROC changes by {_change(auroc)}.",
        f"a fall of at most {gates.max_auroc_drop:g}",
    )
    yield Check(
        "auroc_certainty",
        bool(auroc["change_low"] >= -gates.max_possible_auroc_drop),
        f"These patients do not rule out a change in AUROC of {auroc['change_low']:+z.3f}.",
        f"a fall of more than {gates.max_possible_auroc_drop:g} is ruled out",
        "no_added_value" if auroc["change_high"] < 0 else "too_little_data",
    )
    assert paired.flags is not None
    at_threshold = pd.concat([paired.flags.set_index("measure"), overall.drop("balanced_accuracy")])
    for name, words in _AT_THRESHOLD.items():
        if (limit := getattr(gates, f"max_{name}_drop")) is not None and name in at_threshold.index:
            line = at_threshold.loc[name]
            result = f"{_setting(paired, name)}, {words} changes by {_change(line)}."
            yield Check(
                f"{name}_change", not is_clear_fall(line, limit), result, f"no clear fall of more than {limit:g}"
            )
    if paired.groups:
        yield subgroup_check(paired.groups, gates.max_subgroup_drop)
    yield Check(
        "brier_change",
        bool(brier["change"] <= gates.max_brier_rise),
        f"The error of its risks (Brier score) changes by {_change(brier)}.",
        f"a rise of at most {gates.max_brier_rise:g}",
        "miscalibrated",
    )
    falls = paired.without.apply(is_clear_fall, axis=1, limit=gates.max_auroc_drop_missing)
    worst = (paired.without[falls] if falls.any() else paired.without).sort_values("change").iloc[0]
    yield Check(
        "auroc_change_missing",
        not falls.any(),
        f"Without {listed(worst['missing'])}, the worst case, the AUROC changes by {_change(worst)}.",
        f"no clear fall of more than {gates.max_auroc_drop_missing:g}",
    )


def _setting(paired: Paired, measure: str) -> str:
    """At which thresholds the two models' `measure` was compared."""
    if measure == "balanced_accuracy" and paired.points and paired.points[1].kind != "balanced":
        return "When both models flag as many patients"
    if measure in ("balanced_accuracy", "net_benefit") and paired.point_has_moved:
        return "With both models at the new operating point"
    return "At its threshold"


def subgroup_check(groups: GroupChanges, limit: float) -> Check:
    """Fails if some subgroup's rate clearly falls by more than `limit`, or its AUROC by more than half of that."""
    rule = f"no clear fall of more than {limit:g} in a subgroup's rates, or {limit / 2:g} in its AUROC"
    table = groups.table
    if table.empty:
        return Check("subgroups", True, "No subgroup has enough test patients to compare the models in.", rule)
    fall = -table["change"] * np.where(table["measure"] == "auroc", 2, 1)
    fails = table["is_clear"] & (fall > limit)
    worst = table.iloc[np.lexsort((fall, fails))[-1]]
    measure = "the AUROC" if worst["measure"] == "auroc" else worst["measure"]
    before, after = (metric_value(worst["measure"], worst[model]) for model in ("champion", "challenger"))
    result = f"Where {worst['group']}, the worst case, {measure} goes from {before} to {after}."
    if others := table["group"][fails].nunique() - fails.any():
        result += f" {others} other {'group does' if others == 1 else 'groups do'} clearly worse too."
    return Check("subgroups", not fails.any(), result, rule, "subgroup", worst["column"])


def _in_range(refusals: Refusals, limit: float) -> Check:
    """A challenger takes whatever it was trained on for normal, also a column that has changed its units."""
    result = "The model in use can take the values of nearly all the latest rows."
    if refusals.about:
        share = "nearly all" if refusals.share > 0.99 else f"{refusals.share:.0%}"
        result = f"The model in use refuses {share} of the latest rows, most often for their {refusals.about}."
    if refusals.share > limit:
        result += " Check its units and coding."
    return Check(
        "in_range", refusals.share <= limit, result, f"at most {limit:.0%} out of range", "input", refusals.about
    )


def _recovery(collapse: Collapse, limit: float) -> Check:
    """A collapsed champion sets no standard, so the challenger is held to that of the champion's audit."""
    audited = collapse.audited[0]
    rule = f"at most {limit:g} under {audited:.2f}, the audited AUROC of the model in use, which has collapsed"
    rows = "the new rows" if collapse.in_new_rows else "the test patients"
    if collapse.challenger is None:
        result = f"Too few of {rows} are test patients to show that the new model does better there."
        return Check("recovery", audited - limit <= 0.5, result, rule, "too_little_data")
    result = f"On {rows}, the new model's AUROC is {estimate(*collapse.challenger)}."
    return Check("recovery", collapse.challenger[0] >= audited - limit, result, rule, "drift")


def _enough(gate: str, patients: int, whom: str, gates: Gates) -> Check:
    result = f"{privacy.count_text(patients).capitalize()} {whom} are in the rarest class."
    fewest = gates.min_patients_per_class
    return Check(gate, patients >= fewest, result, f"at least {fewest}", "too_little_data")


def is_clear_fall(line: pd.Series, limit: float) -> bool:
    """These figures are noisy and many, so one counts only if its interval leaves out no change."""
    return not (line["change"] >= -limit or line["change_high"] >= 0)


def _change(line: pd.Series) -> str:
    return f"{line['change']:+z.3f} ({line['change_low']:+z.3f} to {line['change_high']:+z.3f})"


def _calibrated(gate: str, error: pd.Series, whose: str, limit: float) -> Check:
    result = f"{whose} risks are off by between {error['low']:.2f} and {error['high']:.2f}."
    return Check(gate, bool(error["low"] <= limit), result, f"not clearly above {limit:g}", "miscalibrated")
