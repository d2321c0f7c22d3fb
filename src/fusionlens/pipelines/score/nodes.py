"""The nodes of the `score` pipeline."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd

from fusionlens.auditing.stored import StoredAudit
from fusionlens.project.overrides import Overrides
from fusionlens.project.steps import step
from fusionlens.report import Report
from fusionlens.scoring.history.entries import stamped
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


def record_batch(audited: StoredAudit, scores: Scores, _after: object = None) -> pd.DataFrame:
    """It is no `step`, so that a run which reuses its scores still mends a history that lacks them."""
    return stamped(scores.entries, audited.model_id, audited.version, datetime.now())


@step()
def report_scores(audited: StoredAudit, scores: Scores, history: pd.DataFrame) -> Report:
    return score_report(audited, scores, history)
