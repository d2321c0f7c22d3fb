from pathlib import Path

from filelock import FileLock

from fusionlens.storage import runs


def test_a_run_can_be_forgotten_while_it_is_alive_where_a_held_lock_cannot_be_deleted(tmp_path, monkeypatch):
    unlink = Path.unlink

    def unlink_as_on_windows(path, missing_ok=False):
        if path.suffix == ".lock" and path.exists():
            with FileLock(path, timeout=0):  # raises if it is held
                pass
        unlink(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", unlink_as_on_windows)
    with runs.alive(tmp_path, "first"):
        assert runs.runs(tmp_path) == {"first": True}
        runs.forget(tmp_path, "first")
    with runs.alive(tmp_path, "second"):
        pass
    assert runs.runs(tmp_path) == {"second": False}
    runs.forget(tmp_path, "second")
    assert {file.name for file in (tmp_path / ".runs").iterdir()} <= {"gate"}
