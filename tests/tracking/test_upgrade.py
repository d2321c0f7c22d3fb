import sys

import numpy as np
import pandas as pd
from mlflow.pyfunc import load_model

from fusionlens.tracking.client import connected
from tests.projects import finish, start
from tests.tracking.servers import command

CHAMPION = "models:/fusionlens-clinic@champion"
PREDICT = f"""
import pathlib, mlflow.pyfunc, pandas
rows = pandas.read_csv("today/cases.csv").dropna()
rows["scan"] = rows["photo"] = [pathlib.Path("today", name) for name in rows["scan"]]
mlflow.pyfunc.load_model("{CHAMPION}").predict(rows).to_csv("answer.csv")
import fusionlens
print(fusionlens.__file__)
"""


def test_a_released_version_loads_after_a_move_in_this_process_and_in_a_fresh_one(registry, released, monkeypatch):
    with connected(registry.data) as client:
        client.update_model_version(registry.name, "1", "Approved by the committee.")
    command("prune")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{registry.data}/mlflow/mlflow.db")
    monkeypatch.setattr("sys.path", list(sys.path))  # MLflow puts the model's copy of the code first
    rows = pd.read_csv("today/cases.csv").dropna()
    rows["scan"] = rows["photo"] = [released / "today" / name for name in rows["scan"]]
    expected = pd.read_csv("expected-clinic.csv")["risk"][rows.index]

    np.testing.assert_allclose(load_model(CHAMPION).predict(rows)["risk"], expected, atol=1e-4)
    assert "/code/fusionlens/" in finish(start(released, "-c", PREDICT, command=sys.executable))
    np.testing.assert_allclose(pd.read_csv("answer.csv")["risk"], expected, atol=1e-4)

    version = client.get_model_version(registry.name, "1")
    auroc = client.get_run(version.run_id).data.metrics["model.auroc"]
    description = f"AUROC {auroc:.3f}. Promoted. Model id: clinic-6456f4db72e17ce4\nApproved by the committee."
    assert version.description == description
