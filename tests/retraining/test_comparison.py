from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from fusionlens.auditing.answers import Answers
from fusionlens.auditing.audit import audit
from fusionlens.auditing.stored import StoredAudit
from fusionlens.cohort.splits import assign_splits
from fusionlens.models import train
from fusionlens.retraining.change_report import change_report
from fusionlens.retraining.comparison import compare
from fusionlens.retraining.gates import Gates, check
from fusionlens.retraining.material import material_of
from fusionlens.scoring import Scorer
from fusionlens.stats.calibration import calibration
from fusionlens.study.loading import amended, load_study
from fusionlens.workflows.ingest import build_cohort
from tests.cohorts import head_and_samples, toy
from tests.projects import HOSTILE, write_clinic


def audited(study, work, cohort=None):
    cohort = cohort or build_cohort(study, work)
    model = train(cohort, study)
    features = model.encode(cohort)
    results = audit(*head_and_samples(study, model, features), compare=["probability"]).results
    return cohort, StoredAudit.of(study, cohort, model, features, results)


def failed(cohort, challenger, champion, work, **gates):
    comparison = compare(cohort, challenger, champion, work)
    return {
        one.name for one in check(Gates(**gates), challenger.model.results.performance, comparison) if not one.passed
    }


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    write_clinic(folder := tmp_path_factory.mktemp("project"), 1000, training={"max_epochs": 4, "learning_rate": 0.02})
    return load_study("clinic", folders=[folder / "studies"])


@pytest.fixture(scope="module")
def made(study, tmp_path_factory):
    return audited(study, tmp_path_factory.mktemp("work"))


def test_a_model_passes_against_itself_and_its_measures_are_those_of_its_audit(made, tmp_path):
    cohort, model = made
    assert not failed(cohort, model, model, tmp_path)
    paired = compare(cohort, model, model, tmp_path).paired
    assert paired.overall["change"].abs().max() < 1e-6
    assert paired.without["change"].abs().max() < 1e-6
    for line in paired.overall[:-1].itertuples():
        assert line.challenger == pytest.approx(model.model.results.performance.metrics[line.measure][0])


def test_patients_whom_the_champion_learned_from_are_left_out_in_any_spelling(study, made, tmp_path):
    old, champion = made
    rows = old.table.drop(columns="split")
    redrawn = replace(old, table=rows.assign(split=rows["patient"].map(assign_splits(rows, study.split, 1))))
    cohort = replace(redrawn, table=redrawn.table.assign(patient=redrawn.table["patient"].str.upper()))
    _, challenger = audited(study, tmp_path, cohort)
    paired = compare(cohort, challenger, champion, tmp_path).paired
    fair = (old.table["split"] == "test") & (cohort.table["split"] == "test")
    assert paired.patients == cohort.table["patient"][fair].nunique() < 40
    assert paired.patients + paired.left_out == cohort.table["patient"][cohort.table["split"] == "test"].nunique()
    for name, model in (("champion", champion), ("challenger", challenger)):
        logits = model.model.head.logits(model.reference.z[fair])
        assert paired.overall[name][0] == pytest.approx(roc_auc_score(cohort.table["label"][fair], logits[:, 0]))
    assert "shared_patients" in failed(cohort, challenger, champion, tmp_path, min_patients_per_class=30)


@pytest.mark.parametrize("scan", [None, {"size": 8}])
def test_the_champion_keeps_an_input_that_the_study_drops_or_changes(study, made, tmp_path, scan):
    _, champion = made
    cohort, challenger = audited(amended(study, {"inputs": {"scan": scan}}), tmp_path)
    comparison = compare(cohort, challenger, champion, tmp_path)
    assert comparison.paired.overall["champion"][0] == pytest.approx(
        champion.model.results.performance.metrics["auroc"][0]
    )
    if scan is None:
        assert {"auroc_change", "brier_change"} <= failed(cohort, challenger, champion, tmp_path)
        outcome = {"model": "fusionlens-clinic", "version": 2, "decision": "rejected", "against": 1}
        page = change_report(cohort, challenger, champion, comparison, **outcome).html()
        assert "The AUROC changes by -0." in page
        assert HOSTILE not in page
        assert "SECRET" not in page


def test_a_challenger_that_is_as_good_but_leans_on_one_input_is_rejected(study, made, tmp_path):
    cohort, champion = made
    # Trained and tuned where age says nothing, it is lost without the scan.
    noise = np.random.default_rng(0).permutation(cohort.table["age"])
    blind = replace(
        cohort, table=cohort.table.assign(age=cohort.table["age"].where(cohort.table["split"] == "test", noise))
    )
    _, challenger = audited(study, tmp_path, blind)
    found = failed(blind, challenger, champion, tmp_path, max_auroc_drop=1, max_possible_auroc_drop=1)
    assert "auroc_change_missing" in found


def test_absolute_gates_stop_a_first_challenger(study, made, tmp_path):
    cohort, _ = made
    table = cohort.table
    shuffled = replace(cohort, table=table.assign(label=np.random.default_rng(0).permutation(table["label"])))
    assert "auroc" in failed(*audited(study, tmp_path, shuffled), None, tmp_path)
    # With few cases among the held-out rows, its curves give risks that are too low for the test rows.
    rare = cohort.take(
        np.flatnonzero((table["split"] != "validation") | (table["label"] == 0) | (table.index % 8 == 0))
    )
    assert {"calibration", "calibration_missing"} <= failed(*audited(study, tmp_path, rare), None, tmp_path)


def test_drift_in_new_rows_is_not_hidden_by_the_old_ones(study, made, tmp_path):
    cohort, champion = made
    new = cohort.table[:100].assign(id=lambda rows: rows["id"] + "b", age=lambda rows: rows["age"] + 10)
    new["scan"] = len(cohort) + np.arange(100)
    pixels = np.concatenate([cohort.pixels["scan"], cohort.pixels["scan"][:100] // 2])
    grown = replace(cohort, table=pd.concat([cohort.table, new], ignore_index=True), pixels={"scan": pixels})
    comparison = compare(*audited(study, tmp_path, grown), champion, tmp_path)
    assert comparison.arrived == 100
    assert comparison.drift["shifted"].to_dict() == {"age": True, HOSTILE: False, "scan": True}


def test_a_moved_threshold_is_pointed_out_and_can_be_gated(made, tmp_path):
    cohort, champion = made
    reliability = champion.model.results.reliability
    curves = replace(reliability.curves, patterns=[replace(p, cut=p.cut + 2) for p in reliability.curves.patterns])
    results = Answers(champion.model.results, reliability=replace(reliability, curves=curves))
    shy = replace(champion, model=replace(champion.model, results=results))
    found = failed(cohort, shy, champion, tmp_path, max_sensitivity_drop=0.1, max_specificity_drop=0.1)
    assert found - {"balanced_accuracy_change", "net_benefit_change"} == {"sensitivity_change"}
    outcome = {"model": "fusionlens-clinic", "version": 2, "decision": "promoted", "against": 1}
    report = change_report(cohort, shy, champion, compare(cohort, shy, champion, tmp_path), **outcome)
    assert "Other patients are flagged" in [finding.topic for finding in report.findings]


def test_other_classes_and_simulated_data_cannot_replace_a_champion(made, tmp_path):
    cohort, model = made
    for changed in (replace(cohort, classes=("well", "ill")), replace(cohort, simulated=True)):
        assert failed(changed, model, model, tmp_path) == {"comparable"}


def test_material_follows_content_and_settings(study, made):
    cohort, _ = made
    digest = material_of(study, cohort)
    moved = amended(study, {"source": "/elsewhere", "training": {"accelerator": "cpu"}, "pipelines": {"retrain": {}}})
    assert material_of(moved, cohort.take(np.arange(len(cohort))[::-1])) == digest
    pixels = np.array(cohort.pixels["scan"])
    pixels[7, 0, 3, 3] ^= 1
    label = cohort.table["label"].where(cohort.table.index != 5, 1 - cohort.table["label"])
    others = [
        material_of(study, replace(cohort, pixels={"scan": pixels})),
        material_of(study, replace(cohort, table=cohort.table.assign(label=label))),
        material_of(study, replace(cohort, table=pd.concat([cohort.table, cohort.table[:1]]))),
        material_of(amended(study, {"training": {"max_epochs": 5}}), cohort),
    ]
    assert len({digest, *others}) == 5


def test_calibration_with_an_input_missing_is_judged_on_all_rows_where_gaps_are_everywhere(tmp_path):
    (cohort, study), rng = toy(600, inputs={"scan": None}), np.random.default_rng(0)
    labs = {f"lab{n}": np.where(rng.random(600) < 0.5, np.nan, rng.normal(size=600)) for n in range(7)}
    study = amended(study, {"inputs": {name: {"kind": "number"} for name in labs}})
    cohort = replace(cohort, table=cohort.table.assign(**labs), inputs=study.inputs)
    _, model = audited(study, tmp_path, cohort)
    assert "lab0" in model.model.results.reliability.curves.usual_gaps
    errors = compare(cohort, model, None, tmp_path).calibration.set_index("missing")
    test = model.reference.sample("test")
    said = Scorer(model).reliability.predict(test.z, missing=test.missing | model.model.head.layout.mask("age"))
    wanted = calibration(said["risk"].to_numpy(), test.y == 1, pd.factorize(test.patients)[0])
    assert errors["error"].to_dict()[("age",)] == pytest.approx(wanted.error)
