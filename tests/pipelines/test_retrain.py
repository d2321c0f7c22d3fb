import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import torch
from kedro.runner import ThreadRunner

from fusionlens.auditing.stored import StoredAudit
from fusionlens.errors import InputError
from fusionlens.project.datasets import ModelInUseDataset
from fusionlens.storage import runs
from fusionlens.tracking.registry import Registry
from tests.projects import mlflow_runs, write_clinic
from tests.tracking.servers import command

pytestmark = pytest.mark.usefixtures("undrawn")

NAME = "fusionlens-clinic"
# A few hundred simulated rows cannot meet the default margins, and these tests are about what follows a decision.
LENIENT = {"max_auroc_drop": 0.1, "max_possible_auroc_drop": 0.3, "max_brier_rise": 0.1, "max_calibration_error": 0.2}
LENIENT["max_calibration_error_missing"] = 0.2


@pytest.fixture
def retrain(kedro, tmp_path):
    def run(rows=None, pipeline="retrain", gates=None, **parameters):
        if rows:
            write_clinic(tmp_path, rows, images=False, training={"max_epochs": 3, "learning_rate": 0.05})
        return kedro(pipeline, study="clinic", pipelines={"retrain": LENIENT | (gates or {})}, **parameters)

    return run


@pytest.fixture
def registry(kedro, tmp_path):
    return Registry(tmp_path / "data", "clinic")


def in_use(registry):
    return ModelInUseDataset(study="clinic", path=registry.data).load()


def decisions(registry):
    return [entry.decision for entry in registry.entries().values()]


def assert_idle(run):
    assert "Nothing new" in run.output
    assert not any(step in run.output for step in ("frozen features", "Making model", "Reused model", "Report:"))


def test_promotion_rejection_rollback_and_pruning(retrain, registry, tmp_path, monkeypatch):
    first = retrain(300)
    assert first.summary["retraining"]["promoted"]
    assert first.summary["cohort"]["rows"] == 300
    first_shares = first.summary["importance"]

    table = tmp_path / "clinic" / "cases.csv"
    pd.read_csv(table).sample(frac=1, random_state=0).to_csv(table, index=False, sep=";")
    with monkeypatch.context() as upgraded:
        upgraded.setattr("fusionlens.project.steps.code_version", lambda *_: "another release")
        assert_idle(retrain(title="Another title", options={"runner": ThreadRunner()}))

    second = retrain(500).summary
    assert second["retraining"]["compared_with"] == 1
    assert second["comparison"]["auroc"]["challenger"] == pytest.approx(second["model"]["auroc"])
    assert set(second["drift"]["shift"]) == set(second["importance"])
    assert second["importance_change"]["age"] == pytest.approx(
        second["importance"]["age"] - first_shares["age"], abs=1e-6
    )
    assert registry.aliases() == {"champion": 2}
    plain = (registry.data / "08_reporting/clinic/report.html").read_text()

    cases = pd.read_csv(table)
    cases.assign(label=1 - cases["label"]).to_csv(table, index=False)
    third = retrain()
    assert [gate for gate, passed in third.summary["retraining"]["gates"].items() if not passed] == ["labels"]
    assert "Version 2 stays in use" in third.output
    assert (registry.data / "08_reporting/clinic/report.html").read_text() == plain != third.html
    assert len(in_use(registry).reference.table) == 500
    assert_idle(retrain())

    assert "Version 1" in command("rollback", "clinic")
    assert len(in_use(registry).reference.table) == 300
    assert_idle(retrain(500))
    assert decisions(registry) == ["promoted", "rolled back", "rejected"]
    assert "replaced none" in command("rollback", "clinic", code=1)
    assert "no version 9" in command("rollback", "clinic", "--to", "9", code=1)

    client, tracked = mlflow_runs(registry.data)
    assert {run.info.status for run in tracked} == {"FINISHED"}
    assert [run.data.tags["outcome"] for run in tracked[:4]] == ["promoted", "nothing new", "promoted", "rejected"]
    names = [run.info.run_name.split(" pipelines.")[0] for run in tracked[2:5]]
    assert names == ["clinic/retrain v2 promoted", "clinic/retrain v3 rejected", "clinic/retrain nothing new"]
    rejected, (reason,) = client.get_model_version(NAME, "3"), third.summary["retraining"]["reasons"]
    auroc = f"{third.summary['model']['auroc']:.3f}"
    model_id = StoredAudit.load(registry.folder(registry.entries()[3])).model_id
    assert rejected.description == f"AUROC {auroc}. Rejected. {reason} Model id: {model_id}"
    assert [rejected.tags[f"fusionlens.{tag}"] for tag in ("auroc", "reason", "model_id")] == [auroc, reason, model_id]
    shared = [file for file in registry.data.glob("mlflow/**/*") if file.is_file()]
    assert not [file for file in shared if b"SECRET" in file.read_bytes() or file.suffix in (".pkl", ".pt")]

    with runs.alive(registry.data, "other"):
        assert "Nothing was removed" in command("prune", code=1)
    client.set_registered_model_alias(NAME, "champion", "2")  # as in MLflow's own pages
    cohorts = registry.data / "03_primary/clinic/cohort"
    command("prune", "--keep=0", "--dry-run")
    assert len(list(cohorts.glob("*/record.json"))) == 5
    command("prune", "--keep=0")
    assert len(list(cohorts.glob("*/record.json"))) == 3  # the champion's, its forerunner's, the last report's
    assert (cohorts / "splits.parquet").exists()
    assert len(in_use(registry).reference.table) == 500
    command("rollback", "clinic")
    assert len(in_use(registry).reference.table) == 300

    shutil.rmtree(registry.audits.path / registry.entries()[3].audit)
    command("rollback", "clinic", "--to", "3")
    assert in_use(registry).reference is None
    assert "whom it was trained on is not known" in retrain(520).output
    assert registry.aliases() == {"champion": 3}


def test_an_interrupted_promotion_is_completed_without_a_second_version(retrain, registry, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    moments = {
        1: "fusionlens.tracking.registry.Registry.set_champion",
        2: "fusionlens.tracking.runs.settle",
    }  # around the alias's move
    for version, moment in moments.items():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(moment, interrupt)
            retrain(200 + 100 * version)
        assert decisions(registry)[-1] == ""
        again = retrain()
        assert "Reused model" in again.output
        assert (decisions(registry), registry.aliases()) == (["promoted"] * version, {"champion": version})
    assert "in place of version 1" in again.output


def test_an_audit_in_use_is_the_model_to_beat_and_can_be_returned_to(retrain, registry, monkeypatch):
    retrain(300, "rcc")
    strict = retrain(400, gates={"min_patients_per_class": 100})
    assert "The last audited model stays in use" in strict.output
    assert len(in_use(registry).reference.table) == 300

    assert retrain().summary["comparison"]["patients"] == 40  # other gates reopen a rejection
    assert decisions(registry) == ["rejected", "earlier audit", "promoted"]

    register = Registry.register

    def register_during_a_rollback(self, *arguments, **tags):
        command("rollback", "clinic")
        return register(self, *arguments, **tags)

    with monkeypatch.context() as patch:
        patch.setattr(Registry, "register", register_during_a_rollback)
        assert retrain(500).summary["retraining"]["decision"] == "postponed"
    assert len(in_use(registry).reference.table) == 300
    assert retrain().summary["retraining"]["compared_with"] == 2
    assert registry.aliases() == {"champion": 4}

    shutil.rmtree(registry.data / "06_models")
    assert in_use(registry).model.results.performance.patients == 50


def test_a_study_with_its_own_model_is_new_when_its_weights_are(retrain, registry, tmp_path):
    def weigh(slope):
        torch.save(
            {"linear.weight": torch.tensor([[slope, 0]]), "linear.bias": torch.zeros(1)}, tmp_path / "weights.pt"
        )
        own = {"factory": f"{tmp_path}/mine.py:Mine", "weights": str(tmp_path / "weights.pt")}
        own["preprocessing"] = {"age": {"mean": 60, "std": 10}}
        inputs = {"age": {"kind": "number"}, "visit": {"kind": "number"}}
        settings = {"data": {"kind": "table", "split": "part"}, "inputs": inputs, "subgroups": []}
        write_clinic(tmp_path, 400, images=False, model=own, **settings)
        cases = pd.read_csv(table := tmp_path / "clinic" / "cases.csv")
        cases["visit"] = cases.index % 2
        cases.assign(part=[("train", "validation", "test")[row // 2 % 3] for row in range(400)]).to_csv(table)
        return retrain()

    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "class Mine(torch.nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.linear = torch.nn.Linear(2, 1)\n"
        "    def forward(self, age, visit):\n"
        "        return self.linear(torch.cat([age, visit], 1))\n"
    )
    assert weigh(1.0).summary["retraining"]["promoted"]
    assert_idle(weigh(1.0))
    assert weigh(-1.0).summary["comparison"]["auroc"]["change"] < -0.3
    assert decisions(registry) == ["promoted", "rejected"]


def test_a_misspelt_gate_stops_the_run_before_training(retrain, registry):
    with pytest.raises(InputError, match="min_auc: no such setting"):
        retrain(100, gates={"min_auc": 0.7})
    assert not (registry.data / "06_models").exists()


def test_retraining_runs_of_one_study_take_turns(retrain, registry):
    def take_turn(study):
        with Registry(registry.data, study).turn():
            return study

    with ThreadPoolExecutor(2) as pool:
        with registry.turn():
            same, other = pool.submit(take_turn, "clinic"), pool.submit(take_turn, "other")
            assert other.result() == "other"
            with pytest.raises(TimeoutError):
                same.result(timeout=0.3)
        assert same.result() == "clinic"
