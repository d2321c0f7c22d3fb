"""If there is new data, train and audit a challenger, and make it the champion if it passes the study's gates."""

from pathlib import Path

from kedro.pipeline import Node, Pipeline

from fusionlens.auditing.stored import StoredAudit
from fusionlens.cohort import Cohort
from fusionlens.datasets.step import Pending, origin_of
from fusionlens.models import model_files
from fusionlens.pipelines.rcc import audit_steps
from fusionlens.pipelines.steps import GPU, LOCAL, step
from fusionlens.pipelines.training import run_frozen_encoders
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


def encode_if_new(study: Study, cohort: Cohort, news: dict[str, str]) -> Pending:
    """The first costly step, unchanged. Taking `news` holds it, and all after it, back under any runner."""
    return run_frozen_encoders(study, cohort)


def find_incumbent(registry: Registry, challenger: StoredAudit) -> Incumbent:
    """Asked only once the challenger is there, as a rollback may come during hours of training."""
    return incumbent_of(registry, _folder(registry, challenger))


@step()
def compare_models(cohort: Cohort, challenger: StoredAudit, incumbent: Incumbent, *, scratch: Path) -> Comparison:
    return compare(cohort, challenger, _loaded(incumbent), scratch)


def decide(
    registry: Registry, challenger: StoredAudit, incumbent: Incumbent, comparison: Comparison, news: dict[str, str]
) -> Outcome:
    model = challenger.model
    passed = all(gate.passed for gate in check(Gates.of(model.study), model.results.performance, comparison))
    return enter(registry, _folder(registry, challenger), incumbent, passed=passed, **news)


@step()
def report_change(
    cohort: Cohort, challenger: StoredAudit, incumbent: Incumbent, comparison: Comparison, outcome: Outcome
) -> Report:
    return change_report(cohort, challenger, _loaded(incumbent), comparison, **outcome)


def _folder(registry: Registry, audited: StoredAudit) -> Path:
    origin = origin_of(audited)
    assert origin
    return registry.audits.path / origin.version


def _loaded(incumbent: Incumbent) -> StoredAudit | None:
    return StoredAudit.load(incumbent["folder"]) if incumbent["folder"] else None


def create_pipeline() -> Pipeline:
    audit, pair = audit_steps(), ["audited_model", "incumbent"]
    nodes = [
        Node(digest_material, ["study", "cohort"], "content_digest", name="digest_material"),
        Node(look_for_news, ["study", "content_digest", "model_registry"], "news", name="look_for_news", tags=LOCAL),
        Node(encode_if_new, ["study", "cohort", "news"], "frozen_features", name="encode_if_new", tags=GPU),
        Node(find_incumbent, ["model_registry", "audited_model"], "incumbent", name="find_incumbent", tags=LOCAL),
        Node(compare_models, ["cohort", *pair], "comparison", name="compare_models", tags=GPU),
        Node(decide, ["model_registry", *pair, "comparison", "news"], "outcome", name="decide", tags=LOCAL),
        Node(report_change, ["cohort", *pair, "comparison", "outcome"], "retrain_report", name="report_change"),
    ]
    return audit - audit.only_nodes_with_outputs("frozen_features") + Pipeline(nodes)
