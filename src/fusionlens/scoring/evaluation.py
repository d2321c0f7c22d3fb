"""Whether a stored model and its curves still hold on a labelled cohort from another site or period."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fusionlens.attribution import Importance, importance
from fusionlens.auditing.chapters.breakdowns import coverage_chapter, subgroup_chapters
from fusionlens.auditing.cohort_chapter import cohort_chapter
from fusionlens.auditing.stored import StoredAudit
from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.models import EncodedCohort
from fusionlens.reliability import ReliabilityEvaluation
from fusionlens.report import Chapter, Finding, Report, Text
from fusionlens.scoring import changes as compare
from fusionlens.scoring.drift import drift_chapter, measure_drift
from fusionlens.scoring.scorer import Scorer
from fusionlens.spelling import patient_key


@dataclass(frozen=True, kw_only=True)
class Evaluation(Report):
    """The report, with the results behind it. Aggregates only.

    Attributes:
        holds: for "performance", "importance" and "calibration": True, False, or None if there is too little to tell.
        drift: as from `measure_drift`; None without the model's reference rows.
    """

    holds: dict[str, bool | None]
    results: ReliabilityEvaluation
    importance: Importance
    drift: pd.DataFrame | None


def evaluate_cohort(audited: StoredAudit, cohort: Cohort) -> Evaluation:
    scorer, model, study = Scorer(audited), audited.model, audited.model.study
    features, classes = scorer.encode(cohort), model.fitted.classes
    seen = _seen_before(features, audited.reference)
    features = features.take(np.flatnonzero(~seen))
    if features.table["label"].nunique() < 2:
        left_out = f", once the {seen.sum():,} rows that the model was fitted on are left out" * bool(seen.any())
        raise InputError(f"The cohort needs rows of at least two classes to judge the model on{left_out}.")

    rows, before = features.sample(subgroups=study.subgroups), model.results.reliability.test
    results = scorer.reliability.evaluate(
        rows.z, rows.y, patients=rows.patients, missing=rows.missing, groups=rows.groups, seed=study.seed
    )
    relied_on = model.results.importance.default
    relies_on = importance(
        model.head, rows.z, rows.y, method=relied_on.method, metric=study.audit.metric,
        patients=rows.patients, missing=rows.missing, seed=study.seed,
    )  # fmt: skip
    drift = None if audited.reference is None else _drift(audited, audited.reference, features)
    holds = {
        "performance": compare.performance_holds(compare.changes(before.performance, results.performance)),
        "importance": compare.importance_holds(compare.changes(relied_on.table, relies_on.table)),
        "calibration": compare.calibration_holds(results),
    }
    chapters = [
        _scope_chapter(features, int(seen.sum()), holds, audited.reference),
        compare.performance_shift_chapter(before, results),
        compare.importance_shift_chapter(relied_on, relies_on),
        compare.calibration_shift_chapter(before, results, classes),
        *([] if drift is None else [drift_chapter(drift)]),
        coverage_chapter(results, classes),
        *subgroup_chapters(results),
        cohort_chapter(cohort),
    ]
    return Evaluation(
        f"Evaluation: {study.title or study.name}",
        chapters,
        f"The stored model of study {study.name} on {results.rows:,} rows of {results.patients:,} other patients.",
        cohort.simulated or model.simulated,
        holds=holds,
        results=results,
        importance=relies_on,
        drift=drift,
    )


def _seen_before(features: EncodedCohort, reference: EncodedCohort | None) -> np.ndarray:
    """The rows of patients whom the model or its curves were fitted on.

    Sites reuse ids such as 1, 2 and 3, so a patient counts only if one of their rows has the same features too.
    """
    if reference is None:
        return np.zeros(len(features.z), bool)
    # Among a patient's old rows, the one that could be the same is the nearest along any one direction.
    direction = np.random.default_rng(0).normal(size=features.z.shape[1])
    new, old = (
        pd.DataFrame({"patient": part.table["patient"].map(patient_key).to_numpy(), "mark": part.z @ direction})
        .reset_index(names=name)
        .sort_values("mark")
        for name, part in (("new", features), ("old", reference))
    )
    old = old[reference.table["split"].to_numpy()[old["old"]] != "test"]
    pairs = pd.merge_asof(new, old, on="mark", by="patient", direction="nearest").dropna()
    same = np.isclose(features.z[pairs["new"]], reference.z[pairs["old"].astype(int)], 1e-3, 1e-3).all(1)
    return features.table["patient"].map(patient_key).isin(pairs.loc[same, "patient"]).to_numpy()


def _drift(audited: StoredAudit, reference: EncodedCohort, features: EncodedCohort) -> pd.DataFrame:
    """Against the audit's held-out and test rows: an encoder treats the images that it was trained on differently."""
    old, slices = (reference.table["split"] != "train").to_numpy(), audited.model.head.layout.slices
    encoded = {name: (reference.z[old, part], features.z[:, part]) for name, part in slices.items()}
    return measure_drift(audited.model.fitted.inputs, reference.table[old], features.table, encoded)


def _scope_chapter(
    features: EncodedCohort, seen: int, holds: dict[str, bool | None], reference: EncodedCohort | None
) -> Chapter:
    findings = []
    if seen:
        text = f"{seen:,} rows are of patients whom the model or its curves were fitted on, and would flatter it."
        findings.append(Finding("Rows left out", text, warning=True))
    fitted_on = [] if reference is None else reference.table.query("split != 'test'")["patient"].map(patient_key)
    if namesakes := int(features.table["patient"].map(patient_key).isin(fitted_on).sum()):
        text = (
            f"{namesakes:,} rows are new, but have the id of a patient whom the model was fitted on. If they are the "
            "same people, and not another site's numbering, they flatter it."
        )
        findings.append(Finding("Known ids", text, warning=True))
    if faulty := int((features.table.get("problem", pd.Series()).fillna("") != "").sum()):
        text = (
            f"{faulty:,} rows have a value that the model cannot use, such as an unseen category. It counts as absent."
        )
        findings.append(Finding("Problems", text, warning=True))
    unchecked = Text("The model came without its reference rows, so drift and shared patients were not looked for.")
    summary = {"holds": holds, "judged": {"rows": len(features.z), "left_out": seen, "known_ids": namesakes}}
    return Chapter("Not checked", [unchecked] if reference is None else [], findings, summary)
