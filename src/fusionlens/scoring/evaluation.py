"""Whether a stored model and its curves still hold on a labelled cohort from another site or period."""

from dataclasses import dataclass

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
from fusionlens.report import Block, Chapter, Finding, Report, Text
from fusionlens.scoring.change_chapters import (
    calibration_shift_chapter,
    importance_shift_chapter,
    performance_shift_chapter,
)
from fusionlens.scoring.changes import calibration_holds, changes, importance_holds, performance_holds
from fusionlens.scoring.drift import measure_drift
from fusionlens.scoring.drift_chapter import drift_chapter
from fusionlens.scoring.overlap import has_known_id, seen_before
from fusionlens.scoring.scorer import Scorer


@dataclass(frozen=True, kw_only=True)
class Evaluation(Report):
    """What `fl.evaluate` gives: the report, with the results behind it. Aggregates only.

    Attributes:
        holds: for "performance", "importance" and "calibration": True, False, or None if there is too little to tell.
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
    encoded, left_out = _unseen_rows(scorer.encode(cohort), reference)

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
        _scope_chapter(encoded, left_out, holds, reference),
        performance_shift_chapter(results_before, results),
        importance_shift_chapter(shares_before, shares),
        calibration_shift_chapter(results_before, results, classes),
    ]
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


def _unseen_rows(encoded: EncodedCohort, reference: EncodedCohort | None) -> tuple[EncodedCohort, int]:
    """The rows to judge the model on, and the number that were left out."""
    seen = np.zeros(len(encoded.z), bool) if reference is None else seen_before(encoded, reference)
    unseen = encoded.take(np.flatnonzero(~seen))
    if unseen.table["label"].nunique() < 2:
        message = "The cohort needs rows of at least two classes to judge the model on"
        if seen.any():
            message += f", once the {seen.sum():,} rows that the model was fitted on are left out"
        raise InputError(f"{message}.")
    return unseen, int(seen.sum())


def _scope_chapter(
    encoded: EncodedCohort, left_out: int, holds: dict[str, bool | None], reference: EncodedCohort | None
) -> Chapter:
    """Which rows were judged, and what could not be checked."""
    table = encoded.table
    blocks: list[Block] = []
    findings = []
    if left_out:
        text = f"{left_out:,} rows are of patients whom the model or its curves were fitted on, and would flatter it."
        findings.append(Finding("Rows left out", text, warning=True))

    known_ids = 0
    if reference is None:
        blocks.append(
            Text("The model came without its reference rows, so drift and shared patients were not looked for.")
        )
    else:
        known_ids = int(has_known_id(table, reference).sum())
    if known_ids:
        text = (
            f"{known_ids:,} rows are new, but have the id of a patient whom the model was fitted on. If they are the "
            "same people, and not another site's numbering, they flatter it."
        )
        findings.append(Finding("Known ids", text, warning=True))

    if "problem" in table and (faulty := table["problem"].fillna("") != "").any():
        rows = privacy.rows_text(faulty, table["patient"]).capitalize()
        text = f"{rows} have a value that the model cannot use, such as an unseen category. It counts as absent."
        findings.append(Finding("Problems", text, warning=True))

    summary = {"holds": holds, "judged": {"rows": len(table), "left_out": left_out, "known_ids": known_ids}}
    return Chapter("Not checked", blocks, findings, summary)
