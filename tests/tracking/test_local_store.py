import shutil
from pathlib import Path
from urllib.parse import unquote

import pytest

from fusionlens.errors import InputError
from fusionlens.tracking.client import connected
from fusionlens.tracking.experiments import start_run
from fusionlens.tracking.registry import Registry
from tests.tracking.servers import command


def log_a_file(data):
    _, run = start_run(data, "clinic", "a run", {})
    with connected(data) as client:
        client.log_text(run, "text", "note.txt")
    return run


def files_in(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*")}


@pytest.mark.parametrize("named", [False, True], ids=["by default", "named by the variable"])
def test_a_copy_of_the_data_folder_leaves_the_original_alone(registry, monkeypatch, named):
    log_a_file(registry.data)
    copy = Path(shutil.copytree(registry.data, registry.data.parent / "a copy" / "data"))
    original = files_in(registry.data)
    monkeypatch.setenv("FUSIONLENS_DATA", str(copy))
    if named:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{copy}/mlflow/mlflow.db")

    run = log_a_file(copy)
    assert (copy / "mlflow/artifacts/clinic" / run / "artifacts/note.txt").exists()
    with connected(copy) as client:
        source = client.get_model_version_download_uri(registry.name, "1")
    assert unquote(source).startswith(f"file://{copy}/")
    command("purge", "clinic")
    assert files_in(registry.data) == original


def test_a_store_outside_the_data_folder_follows_its_move(registry, monkeypatch):
    store = (registry.data / "mlflow/mlflow.db").rename(registry.data.parent / "outside.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{store}")
    source = registry.champion().source
    assert source.startswith(registry.data.as_uri())

    other = registry.data.parent / "other"
    assert (other / "mlflow/artifacts/clinic" / log_a_file(other)).exists()
    assert Registry(other, "clinic").champion().source == source


def test_an_interrupted_set_up_leaves_no_store_and_the_next_one_works(tmp_path, monkeypatch):
    def interrupt(*_):
        assert list(tmp_path.glob("mlflow/.partial-*")), "the first tables should be there by now"
        assert not (tmp_path / "mlflow/mlflow.db").exists()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("alembic.command.upgrade", interrupt)
        log_a_file(tmp_path)
    assert (tmp_path / "mlflow/artifacts/clinic" / log_a_file(tmp_path)).exists()


def test_a_damaged_store_is_named(tmp_path):
    (tmp_path / "mlflow").mkdir()
    (tmp_path / "mlflow/mlflow.db").write_text("half a file" * 100)
    with pytest.raises(InputError, match=r"mlflow\.db.*is damaged\. Restore it"):
        log_a_file(tmp_path)
