"""The change report: the decision and its reasons, what changed, and then the challenger's own audit."""

from dataclasses import replace

import pandas as pd
from matplotlib.figure import Figure

from fusionlens.auditing.questions.performance import performance_chapter
from fusionlens.auditing.stored import StoredAudit, audit_report
from fusionlens.cohort import Cohort
from fusionlens.plotting import BLUE, GREY, figure
from fusionlens.report import Report
from fusionlens.report.blocks import Block, Chapter, Details, Finding, Picture, Table, Text
from fusionlens.report.wording import cells, estimate, listed
from fusionlens.retraining.comparison import Comparison, Paired
from fusionlens.retraining.gates import Check, Gates, check
from fusionlens.scoring.change_chapters import importance_shift_chapter
from fusionlens.scoring.drift_chapter import drift_chapter

_MEASURES = {
    "auroc": "AUROC",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "brier": "Brier score (lower is better)",
}
_MOST_DRAWN = 12
_MOST_REASONS = 3
_NOTICEABLE = 0.05  # a fall in sensitivity or specificity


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
    audit = audit_report(cohort, challenger.model)
    study = challenger.model.study
    checks = check(Gates.of(study), challenger.model.results.performance, comparison)
    old = ""
    if champion is not None:
        old = f"version {against}" if against else "the last audited model"
    summary = {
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
    chapters = [Chapter("Decision", blocks, _decided(checks, version, decision, old), {"retraining": summary})]
    if comparison.paired:
        chapters.append(_paired_chapter(comparison.paired))
    if champion:
        chapters.append(_importance_chapter(champion, challenger))
    if comparison.drift is not None:
        chapters.append(_drift_chapter(comparison.drift, comparison.arrived))
    # The first screen is for the change. Of the audit it keeps the model's performance, and any leak in the cohort.
    shown = {"model", "cohort"}
    if own := challenger.model.results.performance.own:  # the gates' patients, and not those of all folds
        chapter = performance_chapter(own, cohort.classes)
        chapters.append(replace(chapter, title="Challenger: performance on its own test patients"))
        shown.remove("model")
    for chapter in audit.chapters:
        kept = chapter.findings if chapter.summary.keys() & shown else []
        values = (
            {"model_over_folds": chapter.summary["model"]} if own and "model" in chapter.summary else chapter.summary
        )
        chapters.append(replace(chapter, title=f"Challenger: {chapter.title.lower()}", findings=kept, summary=values))
    return replace(audit, title=f"Retraining: {audit.title}", chapters=chapters)


def _decided(checks: list[Check], version: int, decision: str, old: str) -> list[Finding]:
    if decision == "promoted":
        place = f"the champion, in place of {old}" if old else "the first champion"
        return [Finding("Promoted", f"Version {version} passed all {len(checks)} gates and is now {place}.")]
    if decision == "postponed":
        text = f"Version {version} passed, but the champion was changed during this run. The next run compares again."
        return [Finding("Not promoted", text, warning="no_added_value")]
    failed = [_reason(gate) for gate in checks if not gate.passed]
    stays = f"{old.capitalize()} stays in use." if old else "There is no champion yet."
    return [
        Finding(
            "Rejected",
            f"Version {version} failed {len(failed)} of {len(checks)} gates. {stays}",
            warning="no_added_value",
        ),
        *(Finding("Reason", reason, warning="no_added_value") for reason in failed[:_MOST_REASONS]),
    ]


def _reason(failed: Check) -> str:
    return f"{failed.result} Needed: {failed.rule}."


def _by_hand(study: str, version: int, decision: str, against: int | None) -> str:
    if decision != "promoted":
        return f"To put this version to use all the same: fusionlens rollback {study} --to {version}"
    return f"To go back: fusionlens rollback {study}" if against else "There is no earlier version to go back to."


def _paired_chapter(paired: Paired) -> Chapter:
    overall = paired.overall.set_index("measure")
    without = paired.without.sort_values("change", kind="stable")
    auroc = overall.loc["auroc"]
    low, high = auroc["change_low"], auroc["change_high"]
    verdict = "no clear difference"
    if low > 0:
        verdict = "better"
    elif high < 0:
        verdict = "worse"
    finding = (
        f"On {paired.patients:,} patients whom neither was trained or tuned on, the AUROC goes from "
        f"{auroc['champion']:.3f} to {auroc['challenger']:.3f}, a change of {estimate(auroc['change'], low, high, 3)}: "
        f"{verdict}."
    )
    caption = f"Both models on the same {paired.patients:,} patients, each with its own thresholds and curves."
    if paired.left_out:
        caption += f" {paired.left_out:,} test patients are left out, as the model in use has learned from them."
    names = [f"Without {listed(missing)}" for missing in without["missing"]]
    blocks: list[Block] = [
        Table(_side_by_side(overall, [_MEASURES[name] for name in overall.index]), caption),
        Picture.of(
            _changes_figure(pd.concat([overall.loc[["auroc"]], without[:_MOST_DRAWN]]), ["As recorded", *names]),
            "The challenger's AUROC minus that of the model in use, with 95% intervals, when both lose the same "
            "inputs. Right of the line, the challenger is better. The worst cases come first.",
        ),
        Details("AUROC with inputs missing", [Table(_side_by_side(without, names))]),
    ]
    summary = {"patients": paired.patients, "left_out": paired.left_out, **overall.to_dict("index")}
    findings = [Finding("Against the model in use", finding), *_moved_threshold(overall)]
    return Chapter("Side by side", blocks, findings, {"comparison": summary})


def _moved_threshold(overall: pd.DataFrame) -> list[Finding]:
    """Two equally good models can trade missed cases for false alarms very differently."""
    rates = overall.filter(["sensitivity", "specificity"], axis=0)
    if not ((rates["change"] < -_NOTICEABLE) & (rates["change_high"] < 0)).any():
        return []
    moves = (f"{name} from {line['champion']:.0%} to {line['challenger']:.0%}" for name, line in rates.iterrows())
    return [
        Finding("Its calls differ", f"At its own threshold, the challenger takes {listed(moves)}.", warning="drift")
    ]


def _importance_chapter(champion: StoredAudit, challenger: StoredAudit) -> Chapter:
    before = champion.model.results.importance.default
    after = challenger.model.results.importance.default
    inputs = after.table.index.union(before.table.index, sort=False)  # an input that a model lacks has no share
    if before.method != after.method:
        after = replace(after, note=f"The model in use was audited by another method, {before.method}. {after.note}")
    before = replace(before, table=before.table.reindex(inputs, fill_value=0))
    after = replace(after, table=after.table.reindex(inputs, fill_value=0))
    chapter = importance_shift_chapter(before, after, old="Model in use", new="Challenger")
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


def _side_by_side(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    titles = {"champion": "Model in use", "challenger": "Challenger", "change": "Change"}
    return pd.DataFrame({"": names, **{title: cells(table, column, 3) for column, title in titles.items()}})


def _changes_figure(table: pd.DataFrame, names: list[str]) -> Figure:
    places = range(len(table))
    with figure(size=(6.4, 1 + 0.28 * len(table))) as (fig, ax):
        ax.axvline(0, color=GREY, linestyle=":")
        ax.hlines(places, table["change_low"], table["change_high"], color=BLUE)
        ax.plot(table["change"], places, "o", color=BLUE)
        ax.set_yticks(places, names[: len(table)])
        ax.set(xlabel="Change in AUROC", ylim=(len(table) - 0.5, -0.5))
    return fig
