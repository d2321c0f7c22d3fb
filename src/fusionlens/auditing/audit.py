"""The whole audit of a model, from Python."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusionlens.auditing.answers import Answers, ask_all
from fusionlens.auditing.settings import QuestionSettings
from fusionlens.errors import InputError
from fusionlens.head import Predictor, Sample
from fusionlens.head.rows import as_array
from fusionlens.report import Chapter, Report


@dataclass(frozen=True, kw_only=True)
class AuditReport(Report):
    """What `audit` returns, and has an example of: a `Report` with the results behind it.

    Attributes:
        results: each question's answer, as `performance`, `importance`, `missing` and `reliability`.
    """

    results: Answers


def audit(
    head: Predictor,
    validation: Any,
    test: Any,
    *,
    title: str = "Model audit",
    classes: Sequence[str] | None = None,
    method: str | None = None,
    score: str | None = None,
    compare: Iterable[str] | None = None,
    metric: str = "auroc",
    costs: Mapping[str, float] | None = None,
    patterns: Iterable[Iterable[str]] = (),
    seed: int = 0,
) -> AuditReport:
    """Measure a model's performance, the importance of its inputs, the cost of missing ones, and its reliability.

    Args:
        head: the model: a `FusionHead`, a `BlackBox` or a `PredictionColumn`. A question that it cannot answer is
            left out, and the report says so.
        validation: the rows on which thresholds and curves are fitted: a `Sample`, a tuple `(z, y)` or
            `(z, y, patients)`, or a dictionary of a `Sample`'s fields.
        test: other patients, in the same form, who only ever judge.
        title: the report's heading.
        classes: the classes' names, the negative one first.
        method: the importance method, if not the default.
        score: the reliability score, if not the default.
        compare: the reliability scores that the report compares; all by default.
        metric: what importance and the forecasts for missing inputs measure.
        costs: what each input costs, to find the cheapest sets that keep performance.
        patterns: patterns of absence to measure, where there are too many inputs to try them all.
        seed: of shuffles and resamples.

    Returns:
        The report. `.save("report.html")` writes it, `.summary` has its figures, and `.results` each answer in full.

    Raises:
        InputError: if a patient is in both sets, a set lacks a class, a name is unknown, or an option cannot be
            obeyed for this kind of model.

    Example:
        >>> import fusionlens as fl
        >>> z = np.random.default_rng(0).normal(size=(300, 1))
        >>> y = z[:, 0] > 0
        >>> head = fl.FusionHead(lambda rows: 2 * rows[:, 0], {"lactate": 1}, train=z[:100])
        >>> report = fl.audit(head, (z[100:200], y[100:200]), (z[200:], y[200:]), compare=[])
        >>> report.summary["model"]["auroc"], report.summary["importance"]
        (1.0, {'lactate': 1.0})
    """
    validation = _as_sample(validation, "validation")
    test = _as_sample(test, "test")
    _require_different_patients(validation, test)
    class_names = _class_names(classes, head.classes)
    settings = QuestionSettings(
        method=method,
        score=score,
        compare=None if compare is None else tuple(compare),
        metric=metric,
        costs=dict(costs or {}),
        patterns=tuple(head.layout.named(head.layout.mask(pattern)) for pattern in patterns),
        seed=seed,
    )
    answers = ask_all(head, validation, test, settings)

    validation_rows, validation_patients = answers.performance.held_out
    rows = validation_rows + answers.performance.rows
    patients = validation_patients + answers.performance.patients
    counts = Chapter("Cohort", [], summary={"cohort": {"rows": rows, "patients": patients}})
    subtitle = f"{rows:,} held-out and test rows of {patients:,} patients."
    return AuditReport(title, [*answers.chapters(class_names), counts], subtitle, results=answers)


def _as_sample(rows: Any, name: str) -> Sample:
    if isinstance(rows, Sample):
        return rows
    if isinstance(rows, Mapping):
        return Sample(**rows)
    if isinstance(rows, tuple | list) and 2 <= len(rows) <= 5:
        return Sample(*rows)
    raise InputError(f"`{name}` must be a `Sample`, or a tuple of features and labels: (z, y) or (z, y, patients).")


def _require_different_patients(validation: Sample, test: Sample) -> None:
    if validation.patients is None or test.patients is None:
        return
    in_both = set(np.ravel(as_array(validation.patients))) & set(np.ravel(as_array(test.patients)))
    if in_both:
        raise InputError(f"{len(in_both)} patients are in both `validation` and `test`. Split by patient.")


def _class_names(names: Sequence[str] | None, classes: int) -> tuple[str, ...]:
    if not names:
        return ("negative", "positive") if classes == 2 else tuple(map(str, range(classes)))
    if len(names) != classes:
        raise InputError(f"`classes` has {len(names)} names, but the head has {classes} classes.")
    return tuple(names)
