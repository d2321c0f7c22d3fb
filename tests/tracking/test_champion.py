"""A trial audit never takes the champion's place, whatever becomes of the registry."""

import re
import shutil

import pytest

from fusionlens.errors import InputError, NothingNew
from fusionlens.storage.versions import LATEST
from fusionlens.tracking.client import connected
from fusionlens.tracking.in_use import find_model
from fusionlens.tracking.promotion import incumbent_of, stop_if_unchanged
from tests.storage.test_format import assert_scores_as_released
from tests.tracking.servers import command

pytestmark = pytest.mark.usefixtures("undrawn")

CHAMPION = "clinic-6456f4db72e17ce4"


@pytest.fixture
def mishaps(registry, empty_mlflow, monkeypatch):
    def another_registry():
        shutil.copy(empty_mlflow, registry.data.parent / "other.db")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{registry.data.parent}/other.db")

    def deleted(method, *arguments):
        with connected(registry.data) as client:
            getattr(client, method)(registry.name, *arguments)

    return {
        "lost store": lambda: shutil.copy(empty_mlflow, registry.data / "mlflow"),
        "another registry": another_registry,
        "deleted model": lambda: deleted("delete_registered_model"),
        "deleted version": lambda: deleted("delete_model_version", "1"),
        "deleted alias": lambda: deleted("delete_registered_model_alias", "champion"),
    }


def in_use():
    return find_model("clinic").model_id


def trial_of(registry):
    return registry.audits.pointed(LATEST)


@pytest.mark.parametrize("noted", [False, True], ids=["as released", "used since"])
@pytest.mark.parametrize("mishap", ["lost store", "another registry", "deleted model", "deleted version"])
def test_the_champion_stays_in_use_and_is_not_pruned(registry, mishaps, mishap, noted, caplog):
    if noted:
        assert in_use() == CHAMPION
        assert "does not know the champion" not in caplog.text
    mishaps[mishap]()
    command("prune", "--keep=0", "--scores")
    assert in_use() == CHAMPION != registry.folders.model_id(trial_of(registry))
    assert "does not know the champion" in caplog.text


def test_an_older_backup_of_the_store_does_not_bring_the_old_champion_back(registry, caplog):
    store = registry.data / "mlflow" / "mlflow.db"
    assert in_use() == CHAMPION
    backup = store.read_bytes()
    newer = registry.folders.model_id(trial_of(registry))
    command("rollback", "clinic", f"--model={newer}")
    store.write_bytes(backup)
    assert in_use() == newer
    assert "does not know the champion" in caplog.text
    command("rollback", "clinic", "--to=1")
    assert in_use() == CHAMPION
    assert len(registry.entries()) == 2


def test_the_pipelines_keep_the_champion_when_the_store_is_deleted(registry, kedro, released):
    in_use()
    (registry.data / "mlflow" / "mlflow.db").unlink()
    kedro("score", study="clinic", new=released / "today")
    assert_scores_as_released(registry.data / "07_model_output/clinic/scores.csv", released, "clinic")
    assert "version 1 of fusionlens-clinic, the champion" in kedro("retrain", study="clinic").output
    assert registry.champion().model_id == CHAMPION


@pytest.mark.parametrize("noted", [False, True], ids=["as released", "used since"])
def test_a_challenger_meets_the_champion_of_a_deleted_registered_model(registry, mishaps, noted):
    if noted:
        in_use()
    mishaps["deleted model"]()
    incumbent = incumbent_of(registry, trial_of(registry))
    assert registry.folders.model_id(incumbent["folder"]) == CHAMPION
    assert registry.aliases() == {"champion": incumbent["version"]}


def test_another_registry_is_changed_only_once_the_study_is_moved_to_it(registry, mishaps, monkeypatch):
    in_use()
    material = registry.champion().material
    mishaps["another registry"]()
    with pytest.raises(InputError, match=f"another MLflow registry.*--model {CHAMPION}"):
        stop_if_unchanged(registry, material, "")
    assert "another MLflow registry" in command("rollback", "clinic", "--to=1", code=1)
    assert not registry.entries()

    trial = registry.folders.model_id(trial_of(registry))
    assert "Version 1" in command("rollback", "clinic", "--model", trial)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")  # back to a store whose own champion is out of date
    assert registry.champion().model_id == CHAMPION
    assert in_use() == trial


def test_a_restored_champion_is_not_trained_again(registry, mishaps):
    in_use()
    material = registry.champion().material
    mishaps["lost store"]()
    with pytest.raises(NothingNew):
        stop_if_unchanged(registry, material, "")


def test_a_released_folder_that_cannot_tell_its_champion_is_refused_with_a_remedy(registry, mishaps):
    registry.folders.mark_registered(trial_of(registry))  # with two versions, a rollback leaves no trace here
    mishaps["lost store"]()
    command("prune", "--keep=0")
    with pytest.raises(InputError, match="does not know its champion"):
        incumbent_of(registry, trial_of(registry))
    with pytest.raises(InputError, match="rollback clinic --model ID") as refusal:
        in_use()
    assert re.search(f"{CHAMPION} .* promoted", str(refusal.value))
    assert "holds no model" in command("rollback", "clinic", "--model=clinic-0", code=1)
    command("rollback", "clinic", "--model", CHAMPION)
    assert in_use() == CHAMPION


def test_a_champion_that_is_lost_everywhere_is_refused(registry, mishaps):
    shutil.rmtree(registry.in_use()[0])
    mishaps["lost store"]()
    with pytest.raises(InputError, match="does not know its champion"):
        in_use()


def test_taking_the_alias_away_returns_to_the_last_audit(registry, mishaps):
    in_use()
    mishaps["deleted alias"]()
    assert in_use() == registry.folders.model_id(trial_of(registry))
