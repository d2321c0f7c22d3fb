"""Retraining a model of several outcomes. It is promoted whole, and only if every outcome passes its gates."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from fusionlens.auditing.stored import Audits, StoredAudit
from fusionlens.by_outcome import ByOutcome, each_outcome, first_of, for_outcome, named
from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.models.outcomes import unfit_outcomes
from fusionlens.outcomes.overview import overview
from fusionlens.report import Chapter, Finding, Report
from fusionlens.report.wording import listed
from fusionlens.retraining.champion_rows import as_champion_reads
from fusionlens.retraining.change_report import change_report
from fusionlens.retraining.comparison import ChampionRows, Comparison, compare
from fusionlens.retraining.gates import Gates, check
from fusionlens.scoring.scorer import encode_new

Comparisons = Comparison | ByOutcome[Comparison]


def compare_outcomes(cohort: Cohort, challenger: Audits, champion: Audits | None, work: Path) -> Comparisons:
    """`compare` for each outcome, or for the only one. The champion's encoders run once."""
    if not isinstance(challenger, ByOutcome):
        return compare(cohort, challenger, _rival("", challenger, champion), work)
    rivals = {name: _rival(name, audit, champion) for name, audit in challenger.items()}
    models = ByOutcome({name: rival.model.fitted for name, rival in rivals.items() if rival})
    champion_rows: dict[str, ChampionRows] = {}
    if models:
        with suppress(InputError):  # `compare` then meets the same obstacle, and reports it
            rows, notes = as_champion_reads(cohort, challenger.first.model.study, models.first.inputs, work)
            features = encode_new(models, rows)
            champion_rows = {name: ChampionRows(for_outcome(features, name), notes) for name in models}
    return ByOutcome(
        {
            name: compare(cohort.for_outcome(name), audit, rivals[name], work, champion_rows.get(name))
            for name, audit in challenger.items()
        }
    )


def passes(challenger: Audits, comparison: Comparisons) -> bool:
    """Whether the challenger passes every gate, for every outcome."""
    return all(named(each_outcome(_passes, challenger, comparison)).values())


def report_on_change(
    cohort: Cohort, challenger: Audits, champion: Audits | None, comparison: Comparisons, **outcome: Any
) -> Report:
    """`change_report` for the only outcome; or an overview of those for each, with the decision on all."""
    if not isinstance(challenger, ByOutcome):
        return change_report(cohort, challenger, _rival("", challenger, champion), first_of(comparison), **outcome)
    reports: ByOutcome[Report] = ByOutcome()
    for name, audit in challenger.items():
        rival = _rival(name, audit, champion)
        reports[name] = change_report(cohort.for_outcome(name), audit, rival, for_outcome(comparison, name), **outcome)

    decisions = {name: report.summary["retraining"] for name, report in reports.items()}
    decision = next(iter(decisions.values())) | {
        "gates": {f"{name}.{gate}": passed for name, one in decisions.items() for gate, passed in one["gates"].items()},
        "reasons": [f"{name}: {reason}" for name, one in decisions.items() for reason in one["reasons"]],
        "champion_collapsed": any(one["champion_collapsed"] for one in decisions.values()),
    }
    findings = []
    if isinstance(champion, ByOutcome) and (lost := [name for name in champion if name not in challenger]):
        text = f"The model that was in use also predicts {listed(lost)}. The new one does not."
        findings.append(Finding("Outcomes lost", text, warning="input"))
    if rare := [name for name, one in decisions.items() if not one["gates"]["test_patients"]]:
        text = (
            f"No model can pass with so few cases of {listed(rare)}. To put the other outcomes in use meanwhile, take "
            f"{'it' if len(rare) == 1 else 'those'} out of `data.labels`."
        )
        if len(rare) < len(decisions):
            findings.append(Finding("Too rare to pass", text, warning="too_little_data"))
    chapter = Chapter("Decision", [], findings, {"retraining": decision})
    failed = [name for name, one in decisions.items() if one["reasons"]]
    left_out = {name: reason for name, reason in unfit_outcomes(cohort).items() if name not in reports}
    return overview(reports, left_out, [chapter], _verdict(decision, failed, is_first=champion is None))


def _passes(challenger: StoredAudit, comparison: Comparison) -> bool:
    model = challenger.model
    return all(gate.passed for gate in check(Gates.of(model.study), model.results.performance, comparison))


def _rival(name: str, challenger: StoredAudit, champion: Audits | None) -> StoredAudit | None:
    """The champion's outcome of this `name`, or else one with the same classes.

    A new outcome among several has none. A challenger of one label always gets one, so that its gates fail if it is
    about something else.
    """
    if champion is None:
        return None
    audits = named(champion)
    if name in audits:
        return audits[name]
    alike = [audit for audit in audits.values() if audit.model.fitted.classes == challenger.model.fitted.classes]
    return next(iter(alike), None if name else audits.first)


def _verdict(decision: dict[str, Any], failed: list[str], *, is_first: bool) -> str:
    version = decision["version"]
    if decision["promoted"]:
        return f"Promoted. Version {version} passed the gates for every outcome, and is now in use."
    if failed:
        stays = "No version has passed yet." if is_first else "The model in use stays as it was."
        return f"Rejected. Version {version} failed a gate for {listed(failed)}. {stays}"
    return f"Not promoted. Version {version} passed, but the model in use was changed during this run."
