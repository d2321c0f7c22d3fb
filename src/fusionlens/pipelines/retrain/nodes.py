"""The nodes of the `retrain` pipeline."""

from pathlib import Path

from fusionlens.auditing.stored import Audits, StoredAudit
from fusionlens.cohort import Cohort
from fusionlens.models import model_files
from fusionlens.outcomes.retraining import Comparisons, compare_outcomes, passes, report_on_change
from fusionlens.project.steps import origin_of, step
from fusionlens.report import Report
from fusionlens.retraining.gates import Gates
from fusionlens.retraining.material import Material, material_of
from fusionlens.storage.fingerprints import fingerprint
from fusionlens.study import Study
from fusionlens.tracking.promotion import Incumbent, Outcome, enter, incumbent_of, stop_if_unchanged
from fusionlens.tracking.registry import Registry


@step(watch=lambda study, _: model_files(study))
def digest_material(study: Study, cohort: Cohort) -> Material:
    return material_of(study, cohort)


def look_for_news(study: Study, material: Material, registry: Registry) -> dict[str, str]:
    """Ends the run if there is none. Otherwise gives the tags by which later runs will know this one."""
    tags = {"material": material.digest, "gates": fingerprint(Gates.of(study).model_dump())}
    stop_if_unchanged(registry, **tags)
    return tags


def find_incumbent(registry: Registry, challenger: Audits) -> Incumbent:
    """Asked only once the challenger is there, as a rollback may come during hours of training."""
    return incumbent_of(registry, _folder(challenger))


@step()
def compare_models(cohort: Cohort, challenger: Audits, incumbent: Incumbent, *, scratch: Path) -> Comparisons:
    return compare_outcomes(cohort, challenger, _loaded(incumbent), scratch)


def decide(
    registry: Registry, challenger: Audits, incumbent: Incumbent, comparison: Comparisons, news: dict[str, str]
) -> Outcome:
    return enter(registry, _folder(challenger), incumbent, passed=passes(challenger, comparison), **news)


@step()
def report_change(
    cohort: Cohort, challenger: Audits, incumbent: Incumbent, comparison: Comparisons, outcome: Outcome
) -> Report:
    return report_on_change(cohort, challenger, _loaded(incumbent), comparison, **outcome)


def _folder(audited: Audits) -> Path:
    origin = origin_of(audited)
    assert origin
    return origin.folder


def _loaded(incumbent: Incumbent) -> Audits | None:
    return StoredAudit.load(incumbent["folder"]) if incumbent["folder"] else None
