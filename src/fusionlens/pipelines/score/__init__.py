"""Score new, unlabelled patients with the model in use. Nothing is trained."""

from pathlib import Path
from typing import Any

from kedro.pipeline import Node, Pipeline

from fusionlens.auditing.stored import StoredAudit
from fusionlens.pipelines.steps import GPU, step
from fusionlens.report import Report
from fusionlens.scoring.new_patients import read_patients, watched
from fusionlens.scoring.scores import PAGE, TABLE, Scores, score_cohort, score_report


@step(watch=watched)
def score_new_rows(audited: StoredAudit, new: Any, *, work: Path, scratch: Path) -> Scores:
    return score_cohort(audited, read_patients(audited, new, work, scratch, labelled=False))


@step()
def write_patient_files(scores: Scores) -> dict[str, Any]:
    return {TABLE: scores.table, PAGE: scores.page()}


@step()
def report_scores(audited: StoredAudit, scores: Scores) -> Report:
    return score_report(audited.model, scores)


def create_pipeline() -> Pipeline:
    return Pipeline(
        [
            Node(score_new_rows, ["model_in_use", "params:new"], "scores", name="score_new_rows", tags=GPU),
            Node(write_patient_files, "scores", "score_patients", name="write_patient_files"),
            Node(report_scores, ["model_in_use", "scores"], "score_report", name="report_scores"),
        ]
    )
