"""A new kind of input is one file, and one line in `KINDS`."""

import sys

import numpy as np
import pandas as pd
import pytest
import yaml
from mlflow.pyfunc import load_model

import fusionlens as fl
from fusionlens import inputs
from tests.inputs.toy_clock import ClockInput
from tests.inputs.toy_trace import TraceInput

pytestmark = pytest.mark.usefixtures("undrawn")

STUDY = {
    "data": {"kind": "table"},
    "inputs": {
        "arrival": {"kind": "clock", "column": "Arrived"},
        "ecg": {"kind": "trace", "path": "{id}.*", "width": 2},
        "age": {"kind": "number"},
    },
    "training": {"max_epochs": 15, "learning_rate": 0.01},
    "audit": {"compare": ["probability"]},
    "pipelines": {"retrain": {"max_calibration_error_missing": 1, "max_calibration_error": 1}},
}


def write_patients(folder, count, seed, *, later=0):
    """The sick come around midnight, and have a raised trace. Age is noise."""
    rng = np.random.default_rng(seed)
    sick = rng.integers(2, size=count)
    hours = (rng.normal(12 + 12 * sick, 3.5) + later) % 24
    table = pd.DataFrame(
        {"id": [f"{seed}-{row}" for row in range(count)], "label": sick, "age": rng.normal(60, 9, count)}
    )
    table = table.assign(patient=table["id"], Arrived=[f"{int(hour)}:{int(hour % 1 * 60):02}" for hour in hours])
    folder.mkdir()
    table.to_csv(folder / "cases.csv", index=False)
    for name, trace in zip(table["id"], rng.normal(0.4 * sick[:, None], 1, (count, 20)), strict=True):
        np.savetxt(folder / f"{name}.txt", trace)
    return table


def test_new_kinds_go_through_ingest_training_the_audit_scoring_and_serving(kedro, tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "KINDS", [*inputs.KINDS, ClockInput, TraceInput])
    write_patients(tmp_path / "past", 600, 0)
    (tmp_path / "night.yml").write_text(yaml.safe_dump(STUDY | {"source": str(tmp_path / "past")}, sort_keys=False))

    audit = kedro("retrain", study="night")
    shares = audit.summary["importance"]
    assert audit.summary["retraining"]["promoted"]
    assert audit.summary["model"]["auroc"] > 0.95
    assert shares["arrival"] > shares["ecg"] > shares["age"]
    assert "arrival (h)" in audit.html

    today = write_patients(tmp_path / "today", 4, 1)
    today["Arrived"] = ["0:15", "12:00", "teatime", "0:15"]
    (tmp_path / "today" / "1-3.txt").write_text("1 2 3")
    scores = fl.score("night", today, images=tmp_path / "today")
    table = scores.table
    assert table["contribution_arrival"][0] > 0 > table["contribution_arrival"][1]
    assert table["missing"].tolist() == ["", "", "arrival", "ecg"]
    assert "not a time" in table["problem"][2]
    assert table["problem"][3] == "The trace of 'ecg' cannot be read: it does not hold 20 samples."
    assert r"about 12 o\u0027clock" in scores.page().html()

    write_patients(tmp_path / "elsewhere", 150, 2)
    for trace in (tmp_path / "elsewhere").glob("*.txt"):
        np.savetxt(trace, np.loadtxt(trace) + 1)
    drift = fl.evaluate("night", tmp_path / "elsewhere").drift
    assert drift.index[drift["shifted"]].tolist() == ["ecg"]

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{audit.data}/mlflow/mlflow.db")
    monkeypatch.setattr("sys.path", list(sys.path))  # MLflow puts the model's copy of the code first
    traces = [np.loadtxt(tmp_path / "today" / f"{name}.txt").tolist() for name in today["id"]]
    served = load_model("models:/fusionlens-night@champion").predict(today.assign(ecg=traces))
    assert served["risk"].tolist() == pytest.approx(table["risk"].tolist(), abs=1e-6)
    assert served[["missing", "model"]].equals(table[["missing", "model"]])
