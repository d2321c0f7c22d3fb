import shutil
import sys

import pytest
from mlflow.exceptions import MlflowException
from mlflow.pyfunc import load_model

import fusionlens as fl
from fusionlens.storage.versions import LATEST
from fusionlens.tracking.client import connected, files_at
from fusionlens.tracking.experiments import start_run
from tests.storage.test_format import assert_scores_as_released
from tests.tracking.servers import command

pytestmark = pytest.mark.usefixtures("undrawn")

RARE = b"isolation"  # the category of four patients in the released folder


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def leaks(folder):
    return [file for file, content in contents(folder).items() if RARE in content or file.name == "5-covariance.npy"]


def assert_champion_scores(released):
    fl.score("clinic", "today").save(released / "again")
    assert_scores_as_released(released / "again" / "scores.csv", released, "clinic")


def test_purge_moves_the_first_releases_files_to_the_data_folder(registry, released, monkeypatch):
    artifacts = registry.data / "mlflow/artifacts"
    with connected(registry.data) as client:
        champion_run = client.get_model_version(registry.name, "1").run_id
        client.log_text(champion_run, "minutes of the committee", "minutes.txt")
        client.delete_experiment(client.get_run(champion_run).info.experiment_id)
        _, new_run = start_run(registry.data, "clinic", "a run of today", {})
        client.log_text(new_run, "a safe report", "report.html")
    before = contents(artifacts)
    assert len(leaks(artifacts / "clinic")) >= 3

    assert "Would move these 7" in command("purge", "clinic", "--dry-run")
    assert contents(artifacts) == before
    output = command("purge", "clinic")
    assert "Moved these 7" in output
    assert "--pipeline=retrain --params=study=clinic,seed=" in output
    assert leaks(artifacts / "clinic") == []
    left = {file.name for file in artifacts.glob("clinic/*/artifacts/*.*")}
    assert left == {"minutes.txt", "report.html"}
    assert [file.parts[-3] for file in artifacts.glob("clinic/*/artifacts/report.html")] == [new_run]
    assert len(list(artifacts.glob("own/*/artifacts/*"))) == 4

    kept = [*contents(registry.data / "purged").values(), *contents(artifacts).values()]
    assert [file for file, content in before.items() if content not in kept and file.name != "served.py"] == []
    assert "holds no model or report" in command("purge", "clinic")
    assert "no run of study 'clinc'" in command("purge", "clinc", code=1)

    command("rollback", "clinic", "--model", registry.folders.model_id(registry.audits.pointed(LATEST)))
    assert leaks(artifacts / "clinic") == []  # that audit is of format 1 too
    registry.tag(1, decision="rejected")
    command("prune", "--keep=0", "--scores")
    assert "cannot be served" in command("rollback", "clinic", "--to=1")
    assert_champion_scores(released)
    monkeypatch.setattr("sys.path", list(sys.path))
    with pytest.raises(MlflowException, match="could single out patients"):
        load_model(registry.champion().source)


def test_purge_on_a_server_first_fetches_a_champion_that_is_only_there(registry, released, proxy):
    (released_run,) = registry.data.glob("mlflow/artifacts/clinic/*/artifacts/model-*")
    shutil.rmtree(released_run / "code")  # for speed
    with connected(registry.data) as client:
        experiment = client.create_experiment("renamed by someone")
        run = client.create_run(experiment, tags={"study": "clinic", "fusionlens.version": "0.1.0"}).info
        client.log_artifacts(run.run_id, str(released_run.parent))
        client.create_registered_model(registry.name)
        tags = {"fusionlens.audit": "951d747511be4d4e", "fusionlens.checksum": "6456f4db72e17ce4"}
        client.create_model_version(registry.name, f"{run.artifact_uri}/{released_run.name}", run.run_id, tags)
        client.set_registered_model_alias(registry.name, "champion", "1")
    shutil.rmtree(registry.audits.path / "951d747511be4d4e")

    proxy.refuses, proxy.status = "DELETE", 403
    assert "HTTP 403" in command("purge", "clinic", code=1)
    proxy.refuses = None
    assert "Moved these 3" in command("purge", "clinic")
    (released / "download").mkdir()
    files_at(client, run.artifact_uri).download_artifacts("", str(released / "download"))
    assert [path.name for path in (released / "download").iterdir()] == [released_run.name]
    assert leaks(released / "download") == []
    command("prune", "--keep=0")
    assert_champion_scores(released)
