import json
import os
import signal
import socket
import sys
import time
from base64 import b64encode

import numpy as np
import pandas as pd
import pytest
import requests
from mlflow.exceptions import MlflowException
from mlflow.pyfunc import load_model
from PIL import Image

from fusionlens.tracking.in_use import score
from tests.projects import BIN, HOSTILE, start, write_clinic

pytestmark = pytest.mark.usefixtures("undrawn")

CHAMPION = "models:/fusionlens-clinic@champion"
FIGURES = ["risk", "reliability", "reliability_low", "reliability_high", "contribution_scan"]


def test_the_champion_scores_like_score_in_python_and_over_http(kedro, tmp_path, monkeypatch):
    write_clinic(tmp_path, 300, pipelines={"retrain": {"max_calibration_error_missing": 0.2}})
    data = kedro("retrain", study="clinic").data
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{data}/mlflow/mlflow.db")
    monkeypatch.setattr("sys.path", list(sys.path))  # MLflow puts the model's copy of the code first
    cases = pd.read_csv(tmp_path / "clinic/cases.csv")[:5].astype({"age": object})
    cases.loc[1, "scan"], cases.loc[2, "age"], cases.loc[3, "age"] = None, None, 5000
    expected = score("clinic", cases, images=tmp_path / "clinic").table
    assert expected["missing"].tolist() == ["", "scan", "age", "", ""]
    assert expected["out_of_range"][3]

    def sending(form):
        scans = [None if pd.isna(path) else form(tmp_path / "clinic" / path) for path in cases["scan"]]
        return cases.assign(scan=pd.Series(scans, dtype=object))

    def check(answer):
        assert answer[["prediction", "missing"]].to_dict() == expected[["prediction", "missing"]].to_dict()
        np.testing.assert_allclose(answer[FIGURES].astype(float), expected[FIGURES], atol=1e-5)

    model = load_model(CHAMPION)
    as_text = sending(lambda path: b64encode(path.read_bytes()).decode())
    as_pixels = sending(lambda path: np.asarray(Image.open(path)).tolist())
    for request in (as_text, as_pixels, sending(lambda path: path), sending(lambda path: path.read_bytes())):
        check(model.predict(request))
    assert model.predict({"AGE": 60})["missing"].tolist() == [f"{HOSTILE}, scan"]
    assert model.predict(as_text[["scan"]])["missing"][0] == f"age, {HOSTILE}"
    damaged = model.predict([{"age": "old", "scan": b"not an image", HOSTILE: "north"}])
    assert "not a number" in damaged["problem"][0]
    assert "no format that an image input takes" in damaged["problem"][0]
    with pytest.raises(MlflowException, match="The request has a column for none of the inputs"):
        model.predict(pd.DataFrame({"height": [1.8]}))
    (stored,) = data.glob("mlflow/artifacts/**/requirements.txt")
    assert "torch==" in stored.read_text()
    assert "fusionlens" not in stored.read_text()
    assert not [file for file in stored.parent.rglob("*") if file.is_file() and b"SECRET" in file.read_bytes()]

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--model-uri", CHAMPION, "--env-manager", "local", "--host", "127.0.0.1", "--port", str(port)]
    env = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    server = start(tmp_path, "models", "serve", *options, command="mlflow", env=env, start_new_session=True)
    http = requests.Session()
    http.trust_env = False

    def post(rows):
        body = {"dataframe_records": json.loads(rows.to_json(orient="records"))}
        for _ in range(600):
            assert server.poll() is None, server.stdout.read()
            try:
                return http.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=120)
            except requests.ConnectionError:
                time.sleep(0.3)
        raise TimeoutError

    try:
        for request in (as_text, as_pixels):
            answer = post(request)
            assert "NaN" not in answer.text
            check(pd.DataFrame(answer.json()["predictions"]))
        refused = post(sending(str))
        assert refused.status_code == 400
        assert "never read as a path" in refused.text
        renamed = post(sending(str).rename(columns={"scan": "_scan_"}))  # a spelling that the table reader takes
        assert "scan" in renamed.json()["predictions"][0]["missing"]
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.communicate()
