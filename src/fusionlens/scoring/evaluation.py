"""Whether a stored model and its curves still hold on a labelled cohort from another site or period."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.attribution import Importance, importance
from fusionlens.auditing.breakdown_chapters import coverage_chapter, subgroup_chapters
from fusionlens.auditing.cohort_chapter import cohort_chapter
from fusionlens.auditing.stored import StoredAudit
from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.models import EncodedCohort
from fusionlens.reliability import ReliabilityEvaluation
from fusionlens.report import Chapter, Finding, Report, Text
from fusionlens.scoring.change_chapters import (
    calibration_shift_chapter,
    importance_shift_chapter,
    performance_shift_chapter,
)
from fusionlens.scoring.changes import calibration_holds, changes, importance_holds, performance_holds
from fusionlens.scoring.drift import measure_drift
from fusionlens.scoring.drift_chapter import drift_chapter
from fusionlens.scoring.overlap import Overlap, find_overlap
from fusionlens.scoring.scorer import Scorer


@dataclass(frozen=True, kw_only=True)
class Evaluation(Report):
    """What `fl.evaluate` gives: the report, with the results behind it. Aggregates only.

    Attributes:
        holds: for "performance", "importance" and "calibration": True, False, or None if there is too little to tell,
            or if the cohort seems to have patients whom the model was fitted on.
        drift: as from `measure_drift`; None without the model's reference rows.
    """

    holds: dict[str, bool | None]
    results: ReliabilityEvaluation
    importance: Importance
    drift: pd.DataFrame | None


def evaluate_cohort(audit: StoredAudit, cohort: Cohort) -> Evaluation:
    """Judge the model, unchanged, on the rows of `cohort` whose patients it was not fitted on.

    Raises:
        InputError: if those rows have only one class.
    """
    scorer = Scorer(audit)
    model, reference = audit.model, audit.reference
    study, classes = model.study, model.fitted.classes
    encoded = scorer.encode(cohort)
    overlap = None if reference is None else find_overlap(model.fitted, encoded, reference)
    encoded = _unseen_rows(encoded, overlap)

    rows = encoded.sample(subgroups=cohort.subgroups)
    results_before = model.results.reliability.test
    results = scorer.reliability.evaluate(
        rows.z, rows.y, patients=rows.patients, missing=rows.missing, groups=rows.groups, seed=study.seed
    )
    shares_before = model.results.importance.of_kept_model
    shares = importance(
        model.head,
        rows.z,
        rows.y,
        method=shares_before.method,
        metric=study.audit.metric,
        patients=rows.patients,
        missing=rows.missing,
        seed=study.seed,
    )
    holds = {
        "performance": performance_holds(changes(results_before.performance, results.performance)),
        "importance": importance_holds(changes(shares_before.table, shares.table)),
        "calibration": calibration_holds(results),
    }

    chapters = [
        performance_shift_chapter(results_before, results),
        importance_shift_chapter(shares_before, shares),
        calibration_shift_chapter(results_before, results, classes),
    ]
    if overlap and overlap.unplaced:
        chapters = [_without_all_clear(*pair) for pair in zip(chapters, holds.values(), strict=True)]
        holds = {question: None if verdict else verdict for question, verdict in holds.items()}
    chapters.insert(0, _scope_chapter(encoded, overlap, holds))
    drift = None
    if reference is not None:
        audited_rows = reference.take(np.flatnonzero(reference.table["split"] != "train"))
        drift = measure_drift(model.fitted, audited_rows, encoded)
        chapters.append(drift_chapter(drift))
    chapters += [coverage_chapter(results, classes), *subgroup_chapters(results), cohort_chapter(cohort)]
    return Evaluation(
        f"Evaluation: {study.title or study.name}",
        chapters,
        f"Model {audit.model_id} on {results.rows:,} rows of {results.patients:,} other patients.",
        cohort.simulated or model.simulated,
        holds=holds,
        results=results,
        importance=shares,
        drift=drift,
    )


def _unseen_rows(encoded: EncodedCohort, overlap: Overlap | None) -> EncodedCohort:
    """The rows to judge the model on."""
    seen = np.zeros(len(encoded.z), bool) if overlap is None else overlap.seen
    unseen = encoded.take(np.flatnonzero(~seen))
    if unseen.table["label"].nunique() < 2:
        message = "The cohort needs rows of at least two classes to judge the model on"
        if seen.any():
            message += f", once the {seen.sum():,} rows of patients whom the model was fitted on are left out"
        raise InputError(f"{message}.")
    return unseen


def _without_all_clear(chapter: Chapter, verdict: bool | None) -> Chapter:
    """A flattered model that fails has still failed, but one that passes has not been shown to."""
    if verdict is False:
        return chapter
    finding = Finding(chapter.title, "No verdict, as the cohort seems to overlap with the model's own patients.")
    others = [other for other in chapter.findings if other.topic != chapter.title]
    return replace(chapter, findings=[finding, *others], summary=_without_true_holds(chapter.summary))


def _without_true_holds(summary: dict[str, Any]) -> dict[str, Any]:
    inner = {key: _without_true_holds(value) for key, value in summary.items() if isinstance(value, dict)}
    return summary | inner | ({"holds": None} if summary.get("holds") else {})


def _scope_chapter(encoded: EncodedCohort, overlap: Overlap | None, holds: dict[str, bool | None]) -> Chapter:
    """Which rows were judged, and what could not be checked."""
    table = encoded.table
    findings: list[Finding] = []
    if overlap is None:
        limit = "The model came without its reference rows, so drift and shared patients were not looked for."
        judged = {"left_out": 0, "known_ids": 0, "overlap": None}
    else:
        limit = (
            "Patients whom the model was fitted on were looked for by their ids, values and pictures. Under new ids, "
            "a few can pass unseen, and many where the inputs are too coarse, or change too much, to tell people apart."
        )
        judged = {"left_out": int(overlap.seen.sum()), "known_ids": overlap.known_ids, "overlap": overlap.unplaced}
        findings += _overlap_findings(overlap)

    if "problem" in table and (faulty := table["problem"].fillna("") != "").any():
        rows = privacy.rows_text(faulty, table["patient"]).capitalize()
        text = f"{rows} have a value that the model cannot use, such as an unseen category. It counts as absent."
        findings.append(Finding("Problems", text, warning="input"))

    return Chapter("Not checked", [Text(limit)], findings, {"holds": holds, "judged": {"rows": len(table), **judged}})


def _overlap_findings(overlap: Overlap) -> Iterator[Finding]:
    if overlap.unplaced:
        text = (
            "These patients are more like those whom the model was fitted on than different people would be. Some are "
            "probably the same, under other ids or at other visits, and flatter it. They cannot be singled out, so "
            "nothing is said to hold. Leave them out, or give them the ids that they had in training."
        )
        yield Finding("Overlap", text, warning="overlap")
    if left_out := overlap.seen.sum():
        text = f"{left_out:,} rows are of patients whom the model or its curves were fitted on, and would flatter it."
        yield Finding("Rows left out", text, warning="overlap")
    if overlap.known_ids:
        text = (
            f"{overlap.known_ids:,} rows have the running number of a patient whom the model was fitted on, but are no "
            "more like that patient than like others. They are kept, as another site's numbering. If they are the same "
            "people, remove them."
        )
        yield Finding("Known ids", text, warning="overlap")
