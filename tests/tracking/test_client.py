import pytest
from mlflow.entities import Param

from fusionlens.errors import InputError
from fusionlens.tracking.client import connected, tracking_uri
from fusionlens.tracking.experiments import start_run
from fusionlens.tracking.registry import Registry
from tests.projects import write_clinic

pytestmark = pytest.mark.usefixtures("undrawn")


@pytest.mark.parametrize("refused", ["PUT", "log-batch"])
@pytest.mark.parametrize(
    ("status", "remedy"),
    [(413, "Raise the limit"), (401, "MLFLOW_TRACKING_TOKEN"), (403, "rights"), (404, "names an"), (502, "the log")],
)
def test_a_refusal_by_the_server_is_one_line_with_a_remedy(proxy, tmp_path, refused, status, remedy):
    def send():
        with connected(tmp_path) as client:
            client.log_batch(run, params=[Param("seed", "0")])
            client.log_text(run, "text", "note.txt")

    _, run = start_run(tmp_path, "refused", "a run", {})
    proxy.refuses, proxy.status = refused, status
    with pytest.raises(InputError, match=f"^The MLflow server at {proxy.address} .* HTTP {status}.*{remedy}.*again"):
        send()


def test_a_model_that_was_too_large_to_upload_is_registered_by_the_next_run(proxy, kedro, tmp_path):
    def retrain():
        return kedro("retrain", study="large", pipelines={"retrain": {"max_calibration_error_missing": 0.3}})

    write_clinic(tmp_path, 300, images=False, training={"max_epochs": 3, "learning_rate": 0.05})
    (tmp_path / "studies/clinic.yml").rename(tmp_path / "studies/large.yml")
    registry = Registry(tmp_path / "data", "large")
    proxy.refuses = "PUT"
    with pytest.raises(InputError, match="HTTP 413") as refusal:
        retrain()
    assert "hunter2" not in str(refusal.value)
    assert not registry.entries()

    proxy.refuses = None
    assert "Making model" not in retrain().output
    assert registry.champion().number == 1
    assert b"hunter2" not in (registry.audits.path / "champion.json").read_bytes()
    elsewhere, champion = Registry(tmp_path / "elsewhere", "large").in_use()
    assert registry.folders.model_id(elsewhere) == champion.model_id


@pytest.mark.parametrize("uri", ["databricks", "databricks://profile", "databricks-uc"])
def test_databricks_is_refused(tmp_path, monkeypatch, uri):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(InputError, match="Databricks, which FusionLens does not support"):
        tracking_uri(tmp_path)
