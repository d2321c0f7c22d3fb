"""The nodes of the `score` pipeline."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd

from fusionlens.auditing.stored import Audits
from fusionlens.by_outcome import ByOutcome, each_outcome, first_of, named
from fusionlens.outcomes.overview import as_one_report
from fusionlens.outcomes.scores import as_one_result, score_outcomes
from fusionlens.project.overrides import Overrides
from fusionlens.project.steps import step
from fusionlens.report import Report
from fusionlens.scoring.history.entries import stamped
from fusionlens.scoring.new_patients import read_patients, source_files
from fusionlens.scoring.scores import PAGE, TABLE, Scores, score_report


def new_files(audits: Audits, new: Any, overrides: Overrides) -> Iterable[Path]:
    audited = first_of(audits)
    return source_files(audited, new, changes=overrides.for_other_patients(audited.model.study))


@step(watch=new_files)
def score_new_rows(
    audits: Audits, new: Any, overrides: Overrides, *, work: Path, scratch: Path
) -> Scores | ByOutcome[Scores]:
    audited = first_of(audits)
    changes = overrides.for_other_patients(audited.model.study)
    return score_outcomes(audits, read_patients(audited, new, work, scratch, labelled=False, changes=changes))


@step()
def write_patient_files(scores: Scores | ByOutcome[Scores]) -> dict[str, Any]:
    result = as_one_result(scores)
    return {TABLE: result.table, PAGE: result.page()}


def record_batch(audits: Audits, scores: Scores | ByOutcome[Scores], _after: object = None) -> pd.DataFrame:
    """It is no `step`, so that a run which reuses its scores still mends a history that lacks them."""
    audited, now = first_of(audits), datetime.now()
    entries = [
        stamped(one.entries, audited.model_id, audited.version, now, name) for name, one in named(scores).items()
    ]
    return pd.concat(entries, ignore_index=True)


@step()
def report_scores(audits: Audits, scores: Scores | ByOutcome[Scores], history: pd.DataFrame) -> Report:
    histories = ByOutcome({name: history[history["outcome"] == name] for name in named(scores)})
    return as_one_report(each_outcome(score_report, audits, scores, histories.get("", histories)))
