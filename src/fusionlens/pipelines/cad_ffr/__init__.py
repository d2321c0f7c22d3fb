"""Is a perfusion scan worth it? The coronary virtual trial, with the audit of its network."""

from dataclasses import replace

from kedro.pipeline import Node, Pipeline

from fusionlens.auditing.stored import StoredAudit, audit_report
from fusionlens.cohort import Cohort, SourceRows
from fusionlens.pipelines.rcc import audit_steps
from fusionlens.pipelines.steps import step
from fusionlens.report import Report
from fusionlens.study import Study
from fusionlens.workflows.coronary import Trial, run_trial, trial_chapters


@step(uses=("source", "data", "pipelines"))
def compare_ffr_estimators(study: Study, rows: SourceRows) -> Trial:
    return run_trial(study, rows)


@step()
def report_coronary_trial(trial: Trial, cohort: Cohort, audited: StoredAudit) -> Report:
    audit, results = audit_report(cohort, audited.model), audited.model.results
    return replace(audit, chapters=[*trial_chapters(trial, results.importance, results.missing), *audit.chapters])


def create_pipeline() -> Pipeline:
    inputs = ["coronary_trial", "cohort", "audited_model"]
    return audit_steps() + Pipeline(
        [
            Node(compare_ffr_estimators, ["study", "source_rows"], "coronary_trial", name="compare_ffr_estimators"),
            Node(report_coronary_trial, inputs, "cad_ffr_report", name="report_coronary_trial"),
        ]
    )
