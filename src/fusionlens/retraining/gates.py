"""What a challenger must pass to become the champion."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import pandas as pd
from pydantic import Field

from fusionlens import privacy
from fusionlens.performance.discrimination import Performance
from fusionlens.report.wording import estimate, listed
from fusionlens.retraining.comparison import Comparison, Paired
from fusionlens.section import Section
from fusionlens.study import Study
from fusionlens.study.loading import pipeline_settings

Share = Annotated[float, Field(ge=0, le=1)]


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


def check(gates: Gates, performance: Performance, comparison: Comparison) -> list[Check]:
    """Every gate that applies. A figure that could not be measured is NaN, and passes none."""
    checks = list(_absolute(gates, performance.of_kept_model, comparison.calibration))
    if comparison.obstacle:
        checks.append(Check("comparable", False, comparison.obstacle, "can be compared with the model in use"))
    if comparison.paired:
        checks += _relative(gates, comparison.paired)
    return checks


def _absolute(gates: Gates, performance: Performance, calibration: pd.DataFrame) -> Iterator[Check]:
    yield _enough("test_patients", performance.rarest_patients, "test patients", gates)
    value, low, high = performance.metrics["auroc"]
    yield Check(
        "auroc",
        value >= gates.min_auroc and low > 0.5,
        f"On its test patients, its AUROC is {estimate(value, low, high)}.",
        f"at least {gates.min_auroc:g}, and clearly above 0.5",
    )
    recorded = calibration.iloc[0]
    without = calibration.iloc[1:].dropna()
    yield _calibrated("calibration", recorded, "Its", gates.max_calibration_error)
    if len(without):
        worst = without.sort_values(["low", "error"]).iloc[-1]
        whose = f"Without {listed(worst['missing'])}, the worst case, its"
        yield _calibrated("calibration_missing", worst, whose, gates.max_calibration_error_missing)


def _relative(gates: Gates, paired: Paired) -> Iterator[Check]:
    overall = paired.overall.set_index("measure")
    auroc, brier = overall.loc["auroc"], overall.loc["brier"]
    if paired.labels_reversed:
        result = f"The model in use now has an AUROC of {auroc['champion']:.2f}: the labels seem to have been swapped."
        yield Check("labels", False, result, "not clearly below 0.5")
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
    )
    for name in ("balanced_accuracy", "sensitivity", "specificity"):
        if (limit := getattr(gates, f"max_{name}_drop")) is not None and name in overall.index:
            result = f"At its threshold, {name.replace('_', ' ')} changes by {_change(overall.loc[name])}."
            passed = not _clear_fall(overall.loc[name], limit)
            yield Check(f"{name}_change", passed, result, f"no clear fall of more than {limit:g}")
    yield Check(
        "brier_change",
        bool(brier["change"] <= gates.max_brier_rise),
        f"The error of its risks (Brier score) changes by {_change(brier)}.",
        f"a rise of at most {gates.max_brier_rise:g}",
    )
    falls = paired.without.apply(_clear_fall, axis=1, limit=gates.max_auroc_drop_missing)
    worst = (paired.without[falls] if falls.any() else paired.without).sort_values("change").iloc[0]
    yield Check(
        "auroc_change_missing",
        not falls.any(),
        f"Without {listed(worst['missing'])}, the worst case, the AUROC changes by {_change(worst)}.",
        f"no clear fall of more than {gates.max_auroc_drop_missing:g}",
    )


def _enough(gate: str, patients: int, whom: str, gates: Gates) -> Check:
    result = f"{privacy.count_text(patients).capitalize()} {whom} are in the rarest class."
    return Check(gate, patients >= gates.min_patients_per_class, result, f"at least {gates.min_patients_per_class}")


def _clear_fall(line: pd.Series, limit: float) -> bool:
    """These figures are noisy and many, so one counts only if its interval leaves out no change."""
    return not (line["change"] >= -limit or line["change_high"] >= 0)


def _change(line: pd.Series) -> str:
    return f"{line['change']:+z.3f} ({line['change_low']:+z.3f} to {line['change_high']:+z.3f})"


def _calibrated(gate: str, error: pd.Series, whose: str, limit: float) -> Check:
    result = f"{whose} risks are off by between {error['low']:.2f} and {error['high']:.2f}."
    return Check(gate, bool(error["low"] <= limit), result, f"not clearly above {limit:g}")
