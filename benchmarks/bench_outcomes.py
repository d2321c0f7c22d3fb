"""All 14 findings of ChestX-ray14 in one run, against a run for each."""

import json
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from benchmarks.harness import Result
from fusionlens.study.loading import SHIPPED_CONF
from tests.projects import start

FINDINGS = [
    *("Atelectasis", "Cardiomegaly", "Consolidation", "Edema", "Effusion", "Emphysema", "Fibrosis", "Hernia"),
    *("Infiltration", "Mass", "Nodule", "Pleural_Thickening", "Pneumonia", "Pneumothorax"),
]
TARGET = 2


def main() -> Iterator[Result]:
    if not (data := os.environ.get("FUSIONLENS_TEST_DATA")):
        yield Result("14 findings in one run", "not run: FUSIONLENS_TEST_DATA is not set")
        return
    source = Path(data, "nih_cxr14").resolve()
    with TemporaryDirectory() as name:
        folder = Path(name)
        together, summary = _run(folder, source, "all", "rcc", labels={one: _label(one) for one in FINDINGS})
        alone, _ = _run(folder, source, "one", "rcc", label=_label("Cardiomegaly"))
        ratio = together / alone
        measured = f"{ratio:.1f}x ({together:.0f} s against {alone:.0f} s)"
        yield Result("`rcc` from images: 14 findings against one", measured, f"{TARGET}x", ratio <= TARGET)

        joint = {one: part["model"]["auroc"] for one, part in summary["labels"].items() if "model" in part}
        separate = []
        for finding in joint:  # each has a split of its own; only the encoder's features are spared
            features = [folder / "data/04_feature" / study / "frozen_features/work" for study in ("one", finding)]
            shutil.copytree(*features)
            separate.append(_run(folder, source, finding, "training", label=_label(finding))[1]["model"]["auroc"])
        measured = f"{fmean(joint.values()):.3f} against {fmean(separate):.3f}, over {len(joint)} findings"
        yield Result("Mean AUROC against separate runs", measured, "no worse", fmean(joint.values()) >= fmean(separate))


def _label(finding: str) -> dict[str, str]:
    return {"column": "Finding Labels", "separator": "|", "positive": finding}


def _run(folder: Path, source: Path, name: str, pipeline: str, **labels: Any) -> tuple[float, dict[str, Any]]:
    """The seconds and the summary of the study `chestxray14` with other labels."""
    study = yaml.safe_load((SHIPPED_CONF / "base/studies/chestxray14.yml").read_text())
    del study["data"]["label"]
    study["data"] |= labels
    study["title"] = "Findings in NIH ChestX-ray14"
    (folder / f"{name}.yml").write_text(yaml.safe_dump(study, sort_keys=False))
    began = time.perf_counter()
    process = start(folder, "run", f"--pipeline={pipeline}", f"--params=study={name},source={source}")
    output = process.communicate()[0]
    if process.returncode:
        raise RuntimeError(output)
    seconds = time.perf_counter() - began
    return seconds, json.loads((folder / "data/08_reporting" / name / pipeline / "summary.json").read_text())
