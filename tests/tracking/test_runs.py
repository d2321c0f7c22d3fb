import shutil

import pytest

from fusionlens.errors import InputError
from fusionlens.study.loading import load_study
from fusionlens.tracking.client import connected
from fusionlens.tracking.runs import TrackedRun
from tests.tracking.servers import free_port, serving

HISTORY = [
    {"epoch": epoch, "train_loss": 1 / epoch, "validation_loss": loss, "validation_auroc": auroc}
    for epoch, loss, auroc in [(1, 0.7, 0.6), (2, 0.5, 0.8), (3, 0.6, 0.7)]
]


@pytest.fixture
def track(kedro, tmp_path):
    return lambda overrides=None: TrackedRun(tmp_path / "data", load_study("synthetic"), "rcc", "session", overrides)


def stored(tracked):
    with connected(tracked.data) as client:
        return client.get_run(tracked.id)


def curve(tracked, key):
    with connected(tracked.data) as client:
        return sorted((point.step, point.value) for point in client.get_metric_history(tracked.id, key))


def test_a_name_holds_the_overrides_but_no_path(track):
    overrides = {"study": "synthetic", "seed": 3, "network.hidden": [8, 4], "new": "SECRET.csv", "source": "SECRET"}
    overrides |= {"inputs.scan.path": "SECRET/{id}.png", "my_token": "SECRET"}
    name = "synthetic/rcc seed=3, network.hidden=[8, 4], source=…, inputs.scan.path=…, my_token=…"
    assert stored(track(overrides)).info.run_name == name
    assert stored(track()).info.run_name == "synthetic/rcc"


def test_the_last_validation_figures_are_the_kept_models(track):
    tracked = track()
    tracked.log_history(HISTORY)
    tracked.log_history([epoch | {"kept": epoch["epoch"] == 2} for epoch in HISTORY])
    metrics = stored(tracked).data.metrics
    assert (metrics["validation_auroc"], metrics["validation_loss"]) == (0.8, 0.5)
    assert curve(tracked, "validation_auroc") == [(1, 0.6), (2, 0.8), (3, 0.7), (4, 0.8)]


def test_epochs_that_could_not_be_sent_go_with_the_next(proxy, track):
    tracked = track()
    tracked.log_history(HISTORY[:1])
    proxy.refuses, proxy.status = "log-batch", 503
    with pytest.raises(InputError, match="HTTP 503"):
        tracked.log_history(HISTORY[:2])
    proxy.refuses = None
    tracked.log_history(HISTORY)
    assert curve(tracked, "validation_loss") == [(1, 0.7), (2, 0.5), (3, 0.6)]
    assert tracked.link.startswith(f"MLflow: {proxy.address}/#/experiments/{tracked.experiment}/runs")


def test_a_deleted_experiment_is_replaced_and_its_runs_stay_deleted(track):
    for _ in range(2):
        deleted = track()
        with connected(deleted.data) as client:
            client.delete_experiment(deleted.experiment)
        tracked = track()
        assert client.get_experiment_by_name("fusionlens-synthetic").experiment_id == tracked.experiment
        assert (stored(deleted).info.lifecycle_stage, stored(tracked).info.lifecycle_stage) == ("deleted", "active")


def test_the_printed_links_land_on_the_runs_in_a_fresh_browser(track, tmp_path):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs chromium on the path")
    port = free_port()
    link = track({"seed": 3}).link.split()[1].replace(":5000/", f":{port}/")
    with serving(tmp_path, port, "mlflow", f"--port={port}", command="fusionlens") as log, sync_playwright() as driver:
        assert f"Runs of synthetic: {link}\n" in log.read_text()
        page = driver.chromium.launch(executable_path=chromium).new_page()
        page.route(lambda url: not url.startswith(f"http://127.0.0.1:{port}/"), lambda route: route.abort())
        page.goto(link)
        page.get_by_text("synthetic/rcc seed=3").wait_for(timeout=120_000)
        page.screenshot(path=tmp_path / "runs.png")
