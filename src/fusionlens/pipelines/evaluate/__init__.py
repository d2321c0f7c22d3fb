"""Judge the model in use, unchanged, on a labelled cohort from another site or period."""

from pathlib import Path
from typing import Any

from kedro.pipeline import Node, Pipeline

from fusionlens.auditing.stored import StoredAudit
from fusionlens.pipelines.steps import GPU, step
from fusionlens.report import Report
from fusionlens.scoring.evaluation import evaluate_cohort
from fusionlens.scoring.new_patients import read_patients, watched


@step(watch=watched)
def evaluate_model(audited: StoredAudit, new: Any, *, work: Path, scratch: Path) -> Report:
    return evaluate_cohort(audited, read_patients(audited, new, work, scratch, labelled=True))


def create_pipeline() -> Pipeline:
    return Pipeline(
        [Node(evaluate_model, ["model_in_use", "params:new"], "evaluate_report", name="evaluate_model", tags=GPU)]
    )
