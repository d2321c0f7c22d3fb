"""A user's folder with a table, images and a study file, for the tests that run pipelines."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from PIL import Image

BIN = Path(sys.executable).parent
HOSTILE = "<script>alert(1)</script>"


def write_clinic(folder, rows=240, images=True, **changes):
    """Study `clinic`. Every id and image name holds "SECRET". The same rows come first whatever their number."""
    (folder / "clinic" / "scans").mkdir(parents=True, exist_ok=True)
    lines = []
    for row in range(rows):
        rng = np.random.default_rng(row)
        sick = int(rng.random() < 0.4)
        if images:
            scan = rng.normal(100 + 25 * sick + rng.normal(0, 12), 20, (16, 16)).clip(0, 255).astype(np.uint8)
            if not (file := folder / "clinic" / "scans" / f"SECRET{row}.png").exists():
                Image.fromarray(scan).save(file)
        rng = np.random.default_rng([row, 1])
        ward = rng.choice(["north", "=1+1", HOSTILE])
        lines.append(
            (
                f"SECRETcase{row}",
                f"SECRETperson{row // 2}",
                sick,
                round(rng.normal(55 + 10 * sick, 9)),
                ward,
                f"scans/SECRET{row}.png",
            )
        )
    pd.DataFrame(lines, columns=["id", "patient", "label", "age", HOSTILE, "scan"]).to_csv(
        folder / "clinic" / "cases.csv", index=False
    )
    inputs = {"age": {"kind": "number"}, HOSTILE: {"kind": "category"}}
    study = {
        "source": str(folder / "clinic"),
        "data": {"kind": "table"},
        "inputs": inputs | ({"scan": {"kind": "image", "size": 16, "width": 3}} if images else {}),
        "subgroups": [HOSTILE],
        "network": {"hidden": [8, 8]},
        "training": {"max_epochs": 8, "batch_size": 16, "learning_rate": 0.01},
        "audit": {"folds": 0, "compare": ["probability", "mahalanobis"]},
    }
    (folder / "studies").mkdir(exist_ok=True)
    (folder / "studies" / "clinic.yml").write_text(yaml.safe_dump(study | changes, sort_keys=False))


def start(folder, *arguments, command="fusionlens", env=None, **options):
    """A command as a user types it in `folder`, with stdout and stderr together."""
    env = os.environ | {"FUSIONLENS_DATA": str(folder / "data"), "PYTHONUNBUFFERED": "1"} | (env or {})
    options = {"cwd": folder, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    return subprocess.Popen([BIN / command, *arguments], env=env, **options)


def finish(process, code=0):
    output = process.communicate(timeout=400)[0]
    assert process.returncode == code, output
    return output


def mlflow_runs(data, uri=None):
    """Oldest first."""
    from mlflow import MlflowClient

    client = MlflowClient(uri or f"sqlite:///{data}/mlflow/mlflow.db")
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    return client, client.search_runs(experiments, order_by=["start_time ASC"])
