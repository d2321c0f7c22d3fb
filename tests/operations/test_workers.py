import json
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from urllib.request import urlopen

import pytest

from tests.projects import finish, mlflow_runs, start, write_clinic

distributed = pytest.importorskip("distributed")
RUNNER = "--runner=fusionlens.runner.DaskRunner"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def numbers(summary, prefix=""):
    values = {}
    for key, value in summary.items():
        if isinstance(value, dict):
            values |= numbers(value, f"{prefix}{key}.")
        elif isinstance(value, float):
            values[prefix + key] = value
    return values


def summary_in(folder):
    return json.loads((folder / "data/08_reporting/clinic/summary.json").read_text())


@pytest.fixture
def service(tmp_path):
    started = []

    def launch(command, *arguments, **options):
        quiet = {"stdout": subprocess.DEVNULL, "start_new_session": True}
        started.append(start(tmp_path, *arguments, command=command, **quiet, **options))
        return started[-1]

    yield launch
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_a_cluster_gives_a_plain_runs_results_although_a_worker_is_killed(kedro, tmp_path, service, empty_mlflow):
    write_clinic(tmp_path, audit={"folds": 2, "compare": ["probability", "mahalanobis"]})
    tracking, scheduler = f"http://127.0.0.1:{free_port()}", f"tcp://127.0.0.1:{free_port()}"
    store = f"sqlite:///{shutil.copy(empty_mlflow, tmp_path / 'server.db')}"
    options = ["--backend-store-uri", store, "--port", tracking.rpartition(":")[2], "--workers", "1"]
    service("mlflow", "server", *options, env={"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
    service("dask", "scheduler", "--host", scheduler, "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    worker = ("worker", scheduler, "--nthreads=1", "--host=127.0.0.1", "--no-dashboard", "--no-nanny")
    first = service("dask", *worker, "--name=first", "--resources=GPU=1")
    service("dask", *worker, "--name=plain")

    plain = kedro("rcc", study="clinic").summary
    shutil.rmtree(tmp_path / "data")
    for _ in range(300):
        with suppress(OSError), urlopen(f"{tracking}/health"):
            break
        time.sleep(0.2)

    with distributed.Client(scheduler, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=60)
        arguments = ("run", "--params=study=clinic", RUNNER, f"--runner-params=address={scheduler}")
        run = start(tmp_path, *arguments, env={"MLFLOW_TRACKING_URI": tracking})
        assert any("Making model" in line for line in run.stdout)
        busy = {client.scheduler_info()["workers"][at]["name"]: keys for at, keys in client.processing().items()}
        assert [key.split("-")[0] for key in busy["first"]] == ["train_model"]
        first.kill()
        service("dask", *worker, "--name=second", "--resources=GPU=1")
        output = finish(run)

    made = [line.split("  ")[1] for line in output.splitlines() if "Making" in line]
    assert made.index("Making model") < made.index("Making fusion features")  # once more, on the second worker
    assert not {"Making source rows", "Making cohort"} & set(made)
    assert numbers(summary_in(tmp_path)) == pytest.approx(numbers(plain), abs=1e-3)
    client, (tracked,) = mlflow_runs(None, tracking)
    assert tracked.info.status == "FINISHED"
    assert len(client.get_metric_history(tracked.info.run_id, "train_loss")) == 8
    assert list((tmp_path / "mlartifacts").rglob("report.html"))


def test_a_local_cluster_passes_on_a_refusal_without_a_traceback(kedro, tmp_path):
    write_clinic(tmp_path, 40)
    (tmp_path / "clinic/scans/SECRET7.png").write_text("not an image")
    arguments = ("run", "--pipeline=ingest_table", "--params=study=clinic", RUNNER, "--runner-params=workers=1")
    output = finish(start(tmp_path, *arguments), code=1)
    assert output.count("Making source rows") == 1
    assert "cannot be read" in output
    assert "Traceback" not in output


def test_two_machines_train_one_model(kedro, tmp_path):
    write_clinic(tmp_path, images=False)
    alone = kedro("training", study="clinic").summary
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": "lo"}
    arguments = ("run", "--pipeline=training", "--params=study=clinic,training.nodes=2")
    outputs = [
        finish(process) for process in [start(tmp_path, *arguments, env=meeting | {"NODE_RANK": rank}) for rank in "01"]
    ]
    assert ["Report: " in output for output in outputs] == [True, False]
    assert summary_in(tmp_path)["model"]["auroc"] == pytest.approx(alone["model"]["auroc"], abs=0.02)
    assert [run.info.status for run in mlflow_runs(tmp_path / "data")[1]] == ["FINISHED"] * 2
