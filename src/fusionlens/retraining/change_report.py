"""The change report: the decision and its reasons, what changed, and then the challenger's own audit."""

from dataclasses import replace
from typing import Any

import pandas as pd

from fusionlens.auditing.questions.performance import performance_chapter
from fusionlens.auditing.stored import StoredAudit, audit_report
from fusionlens.cohort import Cohort
from fusionlens.report import Report
from fusionlens.report.blocks import Block, Chapter, Finding, Table, Text
from fusionlens.retraining.comparison import Comparison
from fusionlens.retraining.gates import Check, Gates, check
from fusionlens.retraining.paired_chapters import NEW, OLD, collapse_finding, group_chapter, paired_chapter
from fusionlens.scoring.change_chapters import importance_shift_chapter
from fusionlens.scoring.drift_chapter import drift_chapter


def change_report(
    cohort: Cohort,
    challenger: StoredAudit,
    champion: StoredAudit | None,
    comparison: Comparison,
    *,
    model: str,
    version: int,
    decision: str,
    against: int | None,
) -> Report:
    """The report on a challenger that was registered as `version` of `model`.

    Args:
        decision: promoted, rejected or postponed.
        against: the version of the model in use, if it is registered.
    """
    audit = audit_report(cohort, challenger.model, challenger.model_id)
    study = challenger.model.study
    checks = check(Gates.of(study), challenger.model.results.performance, comparison)
    old = ""
    if champion is not None:
        old = f"version {against}" if against else "the last audited model"
    summary: dict[str, Any] = {
        "promoted": decision == "promoted",
        "decision": decision,
        "model": model,
        "version": version,
        "compared_with": against,
        "gates": {gate.name: gate.passed for gate in checks},
        "reasons": [_reason(gate) for gate in checks if not gate.passed],
    }
    gates = pd.DataFrame(
        [("passed" if gate.passed else "FAILED", gate.result, gate.rule) for gate in checks],
        columns=["Gate", "Found", "Needed"],
    )
    blocks: list[Block] = [
        Table(gates, "“Clearly” means that the whole 95% interval says so. Set the gates under pipelines.retrain."),
        *map(Text, comparison.notes),
        Text(_by_hand(study.name, version, decision, against)),
    ]
    paired, drift = comparison.paired, comparison.drift
    findings = _reasons(checks)
    if paired and paired.collapse and not paired.labels_reversed:
        findings.insert(0, collapse_finding(paired.collapse, _shifted(drift)))
    summary["champion_collapsed"] = bool(paired and paired.collapse)
    chapters = [Chapter("Decision", blocks, findings, {"retraining": summary})]
    if paired:
        groups_passed = all(gate.passed for gate in checks if gate.name == "subgroups")
        chapters += [paired_chapter(paired), group_chapter(paired.groups, passed=groups_passed)]
    if champion:
        chapters.append(_importance_chapter(champion, challenger))
    if drift is not None:
        chapters.append(_drift_chapter(drift, comparison.arrived))
    chapters += _audit_chapters(audit, challenger, cohort.classes)
    verdict = _verdict(checks, version, decision, old)
    if decision == "promoted" and paired and paired.collapse:
        verdict += " Check the data all the same: the model that it replaces had collapsed on them."
    return replace(audit, title=f"Retraining: {audit.title}", chapters=chapters, verdict=verdict)


def _audit_chapters(audit: Report, challenger: StoredAudit, classes: tuple[str, ...]) -> list[Chapter]:
    """The first screen is for the change. Of the new model's audit it keeps the performance, and every warning."""
    chapters = []
    own = challenger.model.results.performance.own
    if own:  # the gates' patients, and not those of all folds
        chapter = performance_chapter(own, classes)
        title = _of_new_model("Performance on its own test patients")
        chapters.append(replace(chapter, title=title, summary={"model": chapter.summary["model"]}))
    for chapter in audit.chapters:
        summary = dict(chapter.summary)
        findings = chapter.findings
        if own and "model" in summary:
            summary["model_over_folds"] = summary.pop("model")
        if "auroc" not in chapter.summary.get("model", {}):
            findings = [replace(finding, topic=_of_new_model(finding.topic), minor=True) for finding in findings]
        elif own:
            findings = []
        chapters.append(replace(chapter, title=_of_new_model(chapter.title), findings=findings, summary=summary))
    return chapters


def _of_new_model(heading: str) -> str:
    return f"{NEW}: {heading[0].lower() + heading[1:] if heading[1:2].islower() else heading}"


def _verdict(checks: list[Check], version: int, decision: str, old: str) -> str:
    if decision == "promoted":
        place = "in use" if old in ("", f"version {version}") else f"in use, in place of {old}"
        return f"Promoted. Version {version} passed all {len(checks)} gates and is now {place}."
    if decision == "postponed":
        return (
            f"Not promoted. Version {version} passed, but the model in use was changed during this run. The next run "
            "compares again."
        )
    failed = sum(not gate.passed for gate in checks)
    stays = f"{old.capitalize()} stays in use." if old else "No version has passed yet."
    if not failed:
        return (
            f"Rejected. Version {version} passed all {len(checks)} gates for this outcome, but not for another. {stays}"
        )
    return f"Rejected. Version {version} failed {failed} of {len(checks)} gates. {stays}"


def _reasons(checks: list[Check]) -> list[Finding]:
    """A warning for the first failed gate of each kind. The table has them all."""
    first_of_kind: dict[str, Check] = {}
    for gate in checks:
        if not gate.passed:
            first_of_kind.setdefault(gate.kind, gate)
    return [Finding("Reason", _reason(gate), warning=gate.kind, about=gate.about) for gate in first_of_kind.values()]


def _shifted(drift: pd.DataFrame | None) -> list[str]:
    if drift is None:
        return []
    return drift.loc[drift["shifted"], "shift"].abs().sort_values(ascending=False).index.tolist()


def _reason(failed: Check) -> str:
    return f"{failed.result} Needed: {failed.rule}."


def _by_hand(study: str, version: int, decision: str, against: int | None) -> str:
    if decision != "promoted":
        return f"To put this version to use all the same: fusionlens rollback {study} --to {version}"
    return f"To go back: fusionlens rollback {study}" if against else "There is no earlier version to go back to."


def _importance_chapter(champion: StoredAudit, challenger: StoredAudit) -> Chapter:
    before = champion.model.results.importance.default
    after = challenger.model.results.importance.default
    inputs = after.table.index.union(before.table.index, sort=False)  # an input that a model lacks has no share
    if before.method != after.method:
        after = replace(after, note=f"The model in use was audited by another method, {before.method}. {after.note}")
    before = replace(before, table=before.table.reindex(inputs, fill_value=0))
    after = replace(after, table=after.table.reindex(inputs, fill_value=0))
    chapter = importance_shift_chapter(before, after, old=OLD, new=NEW)
    if any(audit.model.results.performance.refitted for audit in (champion, challenger)):
        # The first screen is about the two models themselves, on the patients whom the gates judge.
        pooled = Text("The shares of an audit over folds are pooled over all its patients and refits.")
        said = [Text(finding.text) for finding in chapter.findings]
        warnings = [
            replace(finding, text=f"{finding.text} That is over all patients and refits.")
            for finding in chapter.findings
            if finding.warning
        ]
        chapter = replace(chapter, blocks=[pooled, *said, *chapter.blocks], findings=warnings)
    return replace(chapter, title="Shift in importance")


def _drift_chapter(drift: pd.DataFrame, arrived: int) -> Chapter:
    chapter = drift_chapter(drift, old="Before", new="New rows" if arrived else "Now")
    which = (
        f"The {arrived:,} rows that have arrived"
        if arrived
        else "Few or no rows have arrived. The rows as they are now"
    )
    text = Text(f"{which}, against those that the model in use was made from.")
    return replace(chapter, blocks=[text, *chapter.blocks])
