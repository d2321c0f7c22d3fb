"""Writes `project.tar.xz`: a project folder as commit a93b2a3, the release of format 1, leaves it.

All patients are simulated. Run this again only to add to the folder: python tests/storage/format_1/make.py
The folder is made at `PLACE`, so the tests open it after a move.
"""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from PIL import Image

RELEASE = "a93b2a3"
PLACE = Path("/srv/format-1")

CLINIC = """
source: clinic
data: {kind: table}
inputs:
  age: {kind: number, unit: years}
  scan: {kind: image, size: 16, width: 3}
  ward: {kind: category}
  lactate: {kind: number, scaling: rank, mark_absent: true}
  counts: {kind: number, columns: [white, red], scaling: log, mark_absent: true}
  photo: {kind: image, column: scan, size: 8, width: 2, frozen: true}
subgroups: [ward]
network: {hidden: [8]}
training: {max_epochs: 12, batch_size: 32, learning_rate: 0.01}
audit: {compare: [probability]}
"""

OWN = """
source: clinic
data: {kind: table, split: fold}
inputs:
  scan: {kind: image, size: 16}
  age: {kind: number}
  lactate: {kind: number}
  ward: {kind: category}
model:
  factory: format_1_net:Net
  weights: net.pt
  preprocessing:
    scan: {mean: 0.4, std: 0.1}
    age: {mean: 58, std: 10}
    lactate: {mean: 2, absent: -1}
    ward: {levels: [north, south, isolation], encoding: code}
audit: {compare: [probability]}
"""

NET = """import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.ward, self.top = nn.Embedding(3, 2), nn.Linear(5, 1)

    def forward(self, scan, age, lactate, ward):
        return self.top(torch.cat([scan.mean((2, 3)), age, lactate, self.ward(ward)], 1))
"""


def write_patients(folder, first, count):
    rng, numbers = np.random.default_rng(first), np.arange(first, first + count)
    sick = (rng.random(count) < 0.4).astype(int)
    table = pd.DataFrame(
        {
            "id": [f"case{number}" for number in numbers],
            "patient": [f"person{number // 2}" for number in numbers],
            "label": sick,
            "fold": np.array(["train", "train", "validation", "test"])[numbers // 2 % 4],
            "age": rng.normal(55 + 10 * sick, 9).round(),
            "ward": rng.choice(["north", "south"], count),
            "lactate": rng.lognormal(0.4 + 0.5 * sick, 0.4).round(1),
            "white": rng.lognormal(2 + 0.2 * sick, 0.3).round(1),
            "red": rng.normal(4.6, 0.4, count).round(2),
            "scan": [f"{number}.png" for number in numbers],
        }
    )
    table.loc[:7, "ward"] = "isolation"  # a category of four patients, which format 1 stored by name
    for columns in (["ward"], ["lactate"], ["white", "red"], ["scan"]):
        table.loc[rng.random(count) < 0.1, columns] = np.nan
    folder.mkdir()
    table.to_csv(folder / "cases.csv", index=False)
    for number, brightness in zip(numbers, rng.normal(90 + 20 * sick, 12), strict=True):
        pixels = (brightness + rng.integers(-1, 2, (16, 16)) * 16).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")


def write_project():
    (PLACE / "studies").mkdir(parents=True)
    (PLACE / "studies" / "clinic.yml").write_text(CLINIC)
    (PLACE / "studies" / "own.yml").write_text(OWN)
    (PLACE / "format_1_net.py").write_text(NET)
    weights = {
        "ward.weight": torch.tensor([[0.1, 0.0], [0.0, 0.2], [0.5, 0.5]]),
        "top.weight": torch.tensor([[1.5, 1.0, 0.6, 0.5, -0.5]]),
        "top.bias": torch.tensor([-0.3]),
    }
    torch.save(weights, PLACE / "net.pt")
    write_patients(PLACE / "clinic", 0, 400)
    write_patients(PLACE / "today", 1000, 60)


def run_release(release):
    environment = os.environ | {"PYTHONPATH": f"{release}/src:{PLACE}", "PYTHONDONTWRITEBYTECODE": "1"}

    def run(pipeline, parameters):
        command = [Path(sys.executable).with_name("fusionlens"), "run", f"--pipeline={pipeline}"]
        subprocess.run([*command, f"--params={parameters}"], cwd=PLACE, env=environment, check=True)

    run("retrain", "study=clinic")
    run("rcc", "study=clinic,training.max_epochs=1")  # a trial, which must not displace the champion
    run("rcc", "study=own")
    for study in ("clinic", "own"):
        run("score", f"study={study},new=today")
        shutil.copy(PLACE / "data" / "07_model_output" / study / "scores.csv", PLACE / f"expected-{study}.csv")


if __name__ == "__main__":
    write_project()
    with TemporaryDirectory() as release:
        code = subprocess.run(["git", "archive", RELEASE], capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x", "-C", release], input=code, check=True)
        run_release(release)
    with tarfile.open(Path(__file__).with_name("project.tar.xz"), "w:xz") as archive:
        archive.add(PLACE, "project")
    shutil.rmtree(PLACE)
