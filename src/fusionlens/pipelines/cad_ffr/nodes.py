"""The nodes of the `cad_ffr` pipeline."""

from dataclasses import replace

from fusionlens.auditing.stored import StoredAudit, audit_report
from fusionlens.cohort import Cohort, SourceRows
from fusionlens.project.steps import step
from fusionlens.report import Report
from fusionlens.study import Study
from fusionlens.workflows.coronary import Trial, run_trial, trial_chapters


@step(uses=("source", "data", "pipelines"))
def compare_ffr_estimators(study: Study, rows: SourceRows) -> Trial:
    return run_trial(study, rows)


@step()
def report_coronary_trial(trial: Trial, cohort: Cohort, audited: StoredAudit) -> Report:
    audit = audit_report(cohort, audited.model, audited.model_id)
    results = audited.model.results
    chapters = trial_chapters(trial, results.importance, results.missing)
    for chapter in audit.chapters:  # the first screen answers the trial's question, of which the network is one part
        findings = [replace(finding, topic=f"The network: {finding.topic.lower()}") for finding in chapter.findings]
        chapters.append(replace(chapter, findings=findings))
    return replace(audit, chapters=chapters, verdict="")
