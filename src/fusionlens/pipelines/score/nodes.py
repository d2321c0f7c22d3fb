"""The nodes of the `score` pipeline."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fusionlens.auditing.stored import StoredAudit
from fusionlens.project.overrides import Overrides
from fusionlens.project.steps import step
from fusionlens.report import Report
from fusionlens.scoring.new_patients import read_patients, source_files
from fusionlens.scoring.scores import PAGE, TABLE, Scores, score_cohort, score_report


def new_files(audited: StoredAudit, new: Any, overrides: Overrides) -> Iterable[Path]:
    return source_files(audited, new, changes=overrides.for_other_patients(audited.model.study))


@step(watch=new_files)
def score_new_rows(audited: StoredAudit, new: Any, overrides: Overrides, *, work: Path, scratch: Path) -> Scores:
    changes = overrides.for_other_patients(audited.model.study)
    cohort = read_patients(audited, new, work, scratch, labelled=False, changes=changes)
    return score_cohort(audited, cohort)


@step()
def write_patient_files(scores: Scores) -> dict[str, Any]:
    return {TABLE: scores.table, PAGE: scores.page()}


@step()
def report_scores(audited: StoredAudit, scores: Scores) -> Report:
    return score_report(audited.model, scores)
