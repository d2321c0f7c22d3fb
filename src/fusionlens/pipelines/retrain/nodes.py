"""The nodes of the `retrain` pipeline."""

from pathlib import Path

from fusionlens.auditing.stored import StoredAudit
from fusionlens.cohort import Cohort
from fusionlens.models import model_files
from fusionlens.project.steps import origin_of, step
from fusionlens.report import Report
from fusionlens.retraining.change_report import change_report
from fusionlens.retraining.comparison import Comparison, compare
from fusionlens.retraining.gates import Gates, check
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


def find_incumbent(registry: Registry, challenger: StoredAudit) -> Incumbent:
    """Asked only once the challenger is there, as a rollback may come during hours of training."""
    return incumbent_of(registry, _folder(challenger))


@step()
def compare_models(cohort: Cohort, challenger: StoredAudit, incumbent: Incumbent, *, scratch: Path) -> Comparison:
    return compare(cohort, challenger, _loaded(incumbent), scratch)


def decide(
    registry: Registry, challenger: StoredAudit, incumbent: Incumbent, comparison: Comparison, news: dict[str, str]
) -> Outcome:
    model = challenger.model
    passed = all(gate.passed for gate in check(Gates.of(model.study), model.results.performance, comparison))
    return enter(registry, _folder(challenger), incumbent, passed=passed, **news)


@step()
def report_change(
    cohort: Cohort, challenger: StoredAudit, incumbent: Incumbent, comparison: Comparison, outcome: Outcome
) -> Report:
    return change_report(cohort, challenger, _loaded(incumbent), comparison, **outcome)


def _folder(audited: StoredAudit) -> Path:
    origin = origin_of(audited)
    assert origin
    return origin.folder


def _loaded(incumbent: Incumbent) -> StoredAudit | None:
    return StoredAudit.load(incumbent["folder"]) if incumbent["folder"] else None
