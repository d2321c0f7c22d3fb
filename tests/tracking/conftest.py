import shutil

import pytest

from fusionlens.tracking.registry import Registry
from tests.storage.test_format import released  # noqa: F401
from tests.tracking.servers import Proxy, free_port, serving


@pytest.fixture
def registry(released):  # noqa: F811
    """Of the released folder's study `clinic`, whose champion is followed by a trial audit."""
    return Registry(released / "data", "clinic")


@pytest.fixture(scope="package")
def server(tmp_path_factory, empty_mlflow):
    """The address of a real MLflow server, which keeps artifacts itself."""
    folder = tmp_path_factory.mktemp("server")
    shutil.copy(empty_mlflow, folder)
    port = free_port()
    options = [f"--backend-store-uri=sqlite:///{folder}/mlflow.db", f"--port={port}", "--workers=1"]
    with serving(folder, port, "server", *options, command="mlflow"):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def proxy(server, monkeypatch):
    """MLFLOW_TRACKING_URI names this proxy in front of the server."""
    with Proxy(server) as proxy:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy.address.replace("://", "://me:hunter2@"))
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        yield proxy
