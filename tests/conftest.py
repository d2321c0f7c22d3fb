import gc
import io
import json
import logging
import os
import re
import shutil
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import pytest

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("quick")
os.environ.pop("MLFLOW_TRACKING_URI", None)  # tests never write to a real server
gc.set_threshold(50_000, 20, 100)  # a full collection takes most of a second once every library is imported


@pytest.fixture(scope="session")
def real_data():
    """The folder of real test data. Tests that use it are skipped without one."""
    folder = os.environ.get("FUSIONLENS_TEST_DATA")
    if not folder:
        pytest.skip("FUSIONLENS_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture
def undrawn(monkeypatch):
    """Reports get blank figures, for tests that run many pipelines and look at none."""
    monkeypatch.setattr("fusionlens.plotting.svg", lambda figure: "<svg/>")


@dataclass
class Run:
    data: Path
    output: str

    @property
    def report(self):
        return Path(re.findall(r"^Report: (.*)$", self.output, re.MULTILINE)[-1])

    @property
    def patient_files(self):
        """By name, the files that the run printed."""
        return {Path(file).name: Path(file) for file in re.findall(r"^Patient-level file: (.*)$", self.output, re.M)}

    @property
    def html(self):
        return self.report.read_text()

    @property
    def summary(self):
        return json.loads(self.report.with_name("summary.json").read_text())


@pytest.fixture(scope="session")
def empty_mlflow(tmp_path_factory):
    """Setting up MLflow's tables takes seconds, so tests copy them."""
    from fusionlens.tracking.client import connected

    with connected(data := tmp_path_factory.mktemp("mlflow")):
        return data / "mlflow" / "mlflow.db"


@pytest.fixture
def kedro(tmp_path, monkeypatch, empty_mlflow):
    """Runs a pipeline in this process, with `tmp_path` as the project. Studies may lie in `tmp_path / "studies"`."""
    from kedro.framework.project import configure_project, settings

    data = tmp_path / "data"
    (data / "mlflow").mkdir(parents=True)
    shutil.copy(empty_mlflow, data / "mlflow")
    monkeypatch.setenv("FUSIONLENS_DATA", str(data))
    configure_project("fusionlens")

    def run(pipeline, *, options=None, **parameters):
        parameters = json.loads(json.dumps(parameters, default=str))
        handler = logging.StreamHandler(output := io.StringIO())
        logging.getLogger("fusionlens").addHandler(handler)
        try:
            with redirect_stdout(output), settings.SESSION_CLASS.create(tmp_path, runtime_params=parameters) as session:
                session.run(pipeline_names=[pipeline], **options or {})
        finally:
            logging.getLogger("fusionlens").removeHandler(handler)
        return Run(data, output.getvalue())

    return run
